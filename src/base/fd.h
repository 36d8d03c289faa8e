/* Descriptors. These set errno when they return false. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Waits for poll events. Fails with ETIMEDOUT at the deadline, or ECANCELED once cancel_fd (or -1) is readable. */
bool fd_wait(int fd, short events, int cancel_fd, int64_t deadline);
/* Takes an exclusive flock. Fails with EWOULDBLOCK at the deadline, or ECANCELED as fd_wait does. */
bool fd_lock(int fd, int cancel_fd, int64_t deadline);
/* Whether path, as fstatat finds it with these flags, still names what fd holds. ENOENT if it names something else. */
bool fd_is_at(int fd, int folder, const char *path, int flags);
bool fd_write_all(int fd, const void *bytes, size_t length);
bool fd_set_nonblocking(int fd);
