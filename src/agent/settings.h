/* The part of a user's settings file that an agent may see. Pure functions. */
#pragma once

#include "base/arena.h"

/*
 * The settings that keep names, less any text that looks like a credential; "" if none is left, and NULL on failure.
 * The file's name tells TOML and YAML from JSON. In JSON a name may be "section.key"; of the other two, only top-level
 * settings on one line are taken.
 */
const char *settings_select(struct arena *arena, const char *file_name, const char *text, const struct strings *keep,
                            cordon_error **error);
