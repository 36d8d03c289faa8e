/*
 * The cap on disk. PID 1 often asks each file system for its free space, which is cheap, and adds up the sandbox's own
 * files only when that has moved by as much as the cap has left. Over the cap, it kills every command.
 */
#pragma once

#include "base/arena.h"
#include "wire/frame.h"

#include <time.h>

struct init;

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

void disk_watch_start(struct init *init, struct frame *request);
/* Checks at once, and says how often the cap has been passed. */
void disk_watch_report(struct init *init, struct frame *request);
/* Checks if that is due, and returns the time of the next check. */
int64_t disk_watch_tick(struct init *init);
