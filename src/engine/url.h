#pragma once

#include "base/arena.h"

/* Percent-encodes all but unreserved characters and those in keep. */
const char *url_escape(struct arena *arena, const char *text, const char *keep);
