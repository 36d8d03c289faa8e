/*
 * A pod's /proc/sys is read-only, so ports below 1024 stay privileged in a network namespace that PID 1 makes there.
 * PID 1 keeps the capability for them and binds a command's socket, so that the command needs none.
 */
#pragma once

#include "init/stopped_call.h"

#include <sys/socket.h>

/* bind that the filter lets through. */
int low_ports_bind(const struct filter *filter, int fd, const void *address, socklen_t size);
/* The answer to a command's bind. */
int low_ports_answer(const struct stopped_call *call);
