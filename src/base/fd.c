#include "base/fd.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

bool fd_wait(int fd, short events, int cancel_fd, int64_t deadline)
{
    struct pollfd watched[] = {{.fd = fd, .events = events}, {.fd = cancel_fd, .events = POLLIN}};
    int ready;
    do
        ready = poll(watched, 2, deadline_timeout(deadline));
    while (ready < 0 && errno == EINTR);

    if (ready == 0)
        errno = ETIMEDOUT;
    if (ready > 0 && watched[1].revents) {
        errno = ECANCELED;
        return false;
    }
    return ready > 0;
}

/* flock has no time-out, and a holder that has been stopped must not make its caller wait for ever. */
bool fd_lock(int fd, int cancel_fd, int64_t deadline)
{
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now() >= deadline)
            return false;
        if (!fd_wait(-1, 0, cancel_fd, deadline_in(MILLISECOND)) && errno == ECANCELED)
            return false;
    }
    return true;
}

bool fd_is_at(int fd, int folder, const char *path, int flags)
{
    struct stat held;
    struct stat named;
    if (fstat(fd, &held) != 0 || fstatat(folder, path, &named, flags) != 0)
        return false;
    errno = ENOENT;
    return held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

bool fd_write_all(int fd, const void *bytes, size_t length)
{
    const char *at = bytes;
    while (length > 0) {
        ssize_t written = write(fd, at, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        at += written;
        length -= (size_t)written;
    }
    return true;
}

bool fd_set_nonblocking(int fd)
{
    return ioctl(fd, FIONBIO, &(int){1}) == 0;
}
