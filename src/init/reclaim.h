/* Gives back to the caller what other users of a sandbox made in the host's folders. */
#pragma once

#include "init/walls.h"

#include <time.h>

/* For the monitor, once every process of the sandbox has gone. Files that last changed before since are left alone. */
void reclaim_files(const struct walls *walls, time_t since);
