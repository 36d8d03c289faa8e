#include "proxy/loop.h"

#include "base/scope.h"
#include "proxy/bounds.h"

#include <poll.h>

#define EVENT_BATCH 64

struct watcher {
    uint32_t events;
    loop_handler *handler;
    void *context;
};

static int poller = -1;
static int64_t next_expiry = NO_DEADLINE;
/* Events are looked up by descriptor, so that an event is dropped if its owner was freed in the same batch. */
static struct watcher watchers[FD_LIMIT];

bool loop_start(void)
{
    poller = epoll_create1(EPOLL_CLOEXEC);
    return poller >= 0;
}

bool loop_watch(int fd, uint32_t events, loop_handler *handler, void *context)
{
    if (fd < 0 || fd >= FD_LIMIT)
        return false;
    struct watcher *watcher = &watchers[fd];
    if (events != watcher->events) {
        int change = watcher->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
        struct epoll_event event = {.events = events, .data.fd = fd};
        if (epoll_ctl(poller, events ? change : EPOLL_CTL_DEL, fd, &event) != 0 && events)
            return false;
    }
    *watcher = (struct watcher){events, handler, context};
    return true;
}

void loop_unwatch(void *context, int fd, uint32_t events)
{
    (void)context, (void)events;
    loop_watch(fd, 0, NULL, NULL);
}

void loop_close(int *fd)
{
    loop_watch(*fd, 0, NULL, NULL);
    close_fd(fd);
}

void loop_iterate(int64_t deadline)
{
    struct epoll_event ready[EVENT_BATCH];
    int count = epoll_wait(poller, ready, EVENT_BATCH, deadline_timeout(deadline));
    for (int i = 0; i < count; i++) {
        const struct watcher *watcher = &watchers[ready[i].data.fd];
        if (watcher->events)
            watcher->handler(watcher->context, ready[i].data.fd, ready[i].events);
    }
}

bool loop_has_expired(int64_t deadline, int64_t now)
{
    next_expiry = earlier(next_expiry, deadline);
    return now >= deadline;
}

bool loop_can_send(int fd)
{
    if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) == 1)
        return true;
    next_expiry = 0;
    return false;
}

int64_t loop_take_expiry(void)
{
    int64_t expiry = next_expiry;
    next_expiry = NO_DEADLINE;
    return expiry;
}
