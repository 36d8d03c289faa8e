/*
 * The server's event loop. One thread runs every callback and owns all of the server's state, so nothing takes a lock.
 * A callback never waits: what may block is a job.
 */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <sys/epoll.h>

/* The first three members are set, the rest zeroed, and it must not move. */
struct fd_watch {
    int fd;
    void (*on_ready)(void *context, uint32_t events);
    void *context;
    uint32_t events;
};

/* Waits for these epoll events from now on. 0 stops that, and must come before the descriptor is closed. */
bool watch_set(struct fd_watch *watch, uint32_t events);

/* The first two members are set, the rest zeroed, and it must not move. */
struct timer {
    void (*on_expiry)(void *context);
    void *context;
    int64_t deadline;
    struct timer *next, **previous;
};

/* It fires once, and never from within this call. NO_DEADLINE cancels it. */
void timer_set(struct timer *timer, int64_t deadline);

bool events_open(cordon_error **error);
/* Waits for one event or timer, and calls it back. */
void events_step(void);
