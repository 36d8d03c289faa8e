/* Finds cordon's helper programs, through the process's own CORDON_LIBEXEC or beside this code, never through PATH. */
#pragma once

#include "base/arena.h"

/* The helper's path with links followed. One that any user could have replaced is refused. */
const char *helper_find(struct arena *arena, const char *name, cordon_error **error);
