/*
 * The kernel needs a fifth of a native run's time to take an empty sandbox apart. A run answers before that, and its
 * helper waits here to be reaped: by a later run, or when the manager shuts down.
 */
#pragma once

#include "base/process.h"

#include <pthread.h>

#define REAPER_LIMIT 16

struct reaper {
    pthread_mutex_t lock;
    struct process processes[REAPER_LIMIT];
    size_t count;
};

#define NO_REAPER ((struct reaper){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Takes over the process, and reaps those that have ended. With no room left, it waits for this one. */
void reaper_add(struct reaper *reaper, struct process *process);
void reaper_finish(struct reaper *reaper);
