/*
 * The event loop that all of a process's long-lived sandboxes share. It has one thread, and starts another, up to
 * LOOP_THREAD_LIMIT, only when all are in a callback, so that one slow sandbox does not hold up the guard of another.
 * The threads end with the last watch.
 */
#pragma once

#include <stdbool.h>

#define LOOP_THREAD_LIMIT 12

struct loop_watch {
    int fd;
    void (*on_readable)(void *context); /* never runs twice at once, and may be called when there is nothing to read */
    void *context;

    bool is_running;
    struct loop_watch *next;
};

/* The first three members are set, and the watch must not move. Sets errno when it fails. */
bool loop_add(struct loop_watch *watch);
/* Waits for the callback to return, so the callback must not call it. Does nothing if the watch was not added. */
void loop_remove(struct loop_watch *watch);
