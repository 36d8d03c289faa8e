/*
 * The files of an agent on the host: its launcher, NAME in a folder of cordon's state, and a temporary folder. They are
 * in use while the launcher is locked. No sandbox shows the launcher, so no command can hold that lock.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define LAUNCHERS_FOLDER "outside"
#define SHARED_START "/tmp/cordon-" /* NAME follows */

/* Makes the launcher, and returns the descriptor that locks it; or -1, with errno. */
int launcher_create(const char *path, const char *script);
/* Removes the files whose owner has died, and adds to the count. */
void launchers_collect(size_t *removed);
