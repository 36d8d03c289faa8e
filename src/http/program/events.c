#include "http/program/events.h"

static int epoll_fd = -1;
static struct timer *timers; /* soonest first */

bool events_open(cordon_error **error)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd >= 0 || fail_errno(error, "cannot make the event loop");
}

bool watch_set(struct fd_watch *watch, uint32_t events)
{
    if (events == watch->events)
        return true;
    int change = watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(epoll_fd, events ? change : EPOLL_CTL_DEL, watch->fd, &event) != 0 && events)
        return false;
    watch->events = events;
    return true;
}

void timer_set(struct timer *timer, int64_t deadline)
{
    if (timer->previous) {
        *timer->previous = timer->next;
        if (timer->next)
            timer->next->previous = timer->previous;
        timer->previous = NULL;
    }
    /* A timer that keeps asking for "at once" must not overtake those that are already due. */
    int64_t now = clock_now();
    timer->deadline = deadline < now ? now : deadline;
    if (deadline == NO_DEADLINE)
        return;
    struct timer **place = &timers;
    while (*place && (*place)->deadline <= timer->deadline)
        place = &(*place)->next;
    timer->next = *place;
    timer->previous = place;
    if (timer->next)
        timer->next->previous = &timer->next;
    *place = timer;
}

/* One event at a time, so that a callback may free any other watch. */
void events_step(void)
{
    struct epoll_event event;
    if (epoll_wait(epoll_fd, &event, 1, deadline_timeout(timers ? timers->deadline : NO_DEADLINE)) == 1) {
        struct fd_watch *watch = event.data.ptr;
        watch->on_ready(watch->context, event.events);
    }
    struct timer *due = timers;
    if (due && due->deadline <= clock_now()) {
        timer_set(due, NO_DEADLINE);
        due->on_expiry(due->context);
    }
}
