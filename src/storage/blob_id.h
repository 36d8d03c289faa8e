/* The name that git gives a file's content. */
#pragma once

#include "facts/git.h"

bool blob_id(const struct buffer *content, bool is_sha256, char id[GIT_ID_SIZE], cordon_error **error);
