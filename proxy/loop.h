/* The one event loop. Readiness is level-triggered, and a handler may be called when nothing is ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

typedef void loop_handler(void *context, int fd, uint32_t events);

bool loop_start(void);
/* Sets what fd is watched for. No events means not watched. Stop watching a descriptor before closing it. */
bool loop_watch(int fd, uint32_t events, loop_handler *handler, void *context);
/* A handler that only stops watching fd. */
loop_handler loop_unwatch;
/* Stops watching *fd and closes it. Accepts -1. */
void loop_close(int *fd);
/* Waits until something is ready or the deadline has come, and calls the handlers. */
void loop_iterate(int64_t deadline);

/*
 * A sweep enforces time-outs and reports to the manager. One runs within a second of any event, and otherwise only
 * when a deadline that the last sweep saw has come. So a sweep must test every deadline with this function.
 */
bool loop_has_expired(int64_t deadline, int64_t now);
/* Whether fd has room now. If it has none, another sweep is due, to try again. */
bool loop_can_send(int fd);
/* When the next sweep is due if no event comes, or NO_DEADLINE. */
int64_t loop_take_expiry(void);
