#include "base/poller.h"

#include "base/clock.h"
#include "base/scope.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

/* A deadline that has long passed. Zero would stop the timer. */
#define AT_ONCE 1

bool poller_open(struct poller *poller)
{
    *poller = NO_POLLER;
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    return poller->fd >= 0;
}

static bool add(struct poller *poller, int fd, short events)
{
    return epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = (uint16_t)events}) == 0;
}

static bool set_timer(struct poller *poller, int64_t deadline)
{
    if (poller->timer < 0 && deadline == NO_DEADLINE)
        return true;
    if (poller->timer < 0) {
        auto_close int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (timer < 0 || !add(poller, timer, POLLIN))
            return false;
        poller->timer = take_fd(&timer);
    }
    int64_t moment = deadline == NO_DEADLINE ? 0 : deadline < AT_ONCE ? AT_ONCE : deadline;
    struct itimerspec setting = {.it_value = {moment / SECOND, moment % SECOND}};
    return timerfd_settime(poller->timer, TFD_TIMER_ABSTIME, &setting, NULL) == 0;
}

bool poller_arm(struct poller *poller, const struct pollfd *awaited, size_t count, int64_t deadline)
{
    poller_disarm(poller);
    for (size_t i = 0; i < count; i++) {
        if (awaited[i].fd < 0)
            continue;
        /* One descriptor may serve several streams, in both directions, and epoll takes it only once. */
        short events = 0;
        for (size_t j = i; j < count; j++)
            if (awaited[j].fd == awaited[i].fd)
                events = (short)(events | awaited[j].events);
        if (add(poller, awaited[i].fd, events))
            poller->armed[poller->count++] = awaited[i].fd;
        else if (errno == EPERM) /* epoll refuses regular files, which poll always finds ready */
            deadline = AT_ONCE;
        else if (errno != EEXIST)
            return false;
    }
    return set_timer(poller, deadline);
}

void poller_disarm(struct poller *poller)
{
    while (poller->count > 0)
        epoll_ctl(poller->fd, EPOLL_CTL_DEL, poller->armed[--poller->count], NULL);
}

void poller_close(struct poller *poller)
{
    poller->count = 0;
    close_fd(&poller->timer);
    close_fd(&poller->fd);
}
