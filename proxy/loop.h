/* The one event loop. Readiness is level-triggered, and a handler must bear being called when nothing is ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

typedef void loop_handler(void *context, int fd, uint32_t events);

bool loop_start(void);
/* Sets what fd is watched for. With no events it is not watched, which must be so before it is closed. */
bool loop_watch(int fd, uint32_t events, loop_handler *handler, void *context);
/* Stops watching *fd and closes it. Accepts -1. */
void loop_close(int *fd);
/* Waits until something is ready or the deadline has come, and calls the handlers. */
void loop_iterate(int64_t deadline);
