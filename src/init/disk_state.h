/* What PID 1 remembers in order to keep the cap on disk. */
#pragma once

#include "base/arena.h"

#include <time.h>

struct disk_space {
    uint64_t bytes, inodes;
};

struct disk_place {
    const char *path;
    bool is_overlay;
    uint64_t baseline; /* what a plain folder held at the start */
    struct disk_space first_free, last_free;
};

struct disk_watch {
    uint64_t limit; /* 0: not watched */
    struct arena arena;
    struct LIST_OF(struct disk_place) places;
    struct timespec since;
    uint64_t suspected; /* the last measurement, and all that the free space has moved since */
    uint64_t tolerated; /* what was left by the last kill, so that a command can still remove it */
    int64_t next_check, next_measurement, last_movement;
    uint64_t stops;
};
