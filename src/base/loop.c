#include "base/loop.h"

#include "base/scope.h"
#include "base/thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

struct loop {
    int epoll, stop_fd;
    struct loop_watch *watches;
    pthread_t threads[LOOP_THREAD_LIMIT];
    size_t thread_count, busy_count;
};

/* Sandboxes are opened from a bare configuration, so there is no handle that could own the loop. */
static struct loop *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t callback_ended = PTHREAD_COND_INITIALIZER;

static struct loop_watch **find(struct loop *loop, const struct loop_watch *watch)
{
    for (struct loop_watch **entry = loop ? &loop->watches : NULL; entry && *entry; entry = &(*entry)->next)
        if (*entry == watch)
            return entry;
    return NULL;
}

static bool arm(struct loop *loop, int operation, struct loop_watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = watch};
    return epoll_ctl(loop->epoll, operation, watch->fd, &event) == 0;
}

static void *run(void *context);

static bool add_thread(struct loop *loop)
{
    bool has_started = thread_start(&loop->threads[loop->thread_count], run, loop);
    loop->thread_count += has_started;
    return has_started;
}

static void dispatch(struct loop *loop, struct loop_watch *watch)
{
    pthread_mutex_lock(&lock);
    /* The watch may have been removed, and even freed, since epoll named it. */
    if (find(loop, watch) && !watch->is_running) {
        watch->is_running = true;
        if (++loop->busy_count == loop->thread_count && loop->thread_count < LOOP_THREAD_LIMIT)
            add_thread(loop);
        pthread_mutex_unlock(&lock);
        watch->on_readable(watch->context);
        pthread_mutex_lock(&lock);
        loop->busy_count--;
        watch->is_running = false;
        arm(loop, EPOLL_CTL_MOD, watch);
        pthread_cond_broadcast(&callback_ended);
    }
    pthread_mutex_unlock(&lock);
}

static void *run(void *context)
{
    struct loop *loop = context;
    for (struct epoll_event event;;) {
        if (epoll_wait(loop->epoll, &event, 1, -1) != 1)
            continue;
        if (!event.data.ptr)
            return NULL;
        dispatch(loop, event.data.ptr);
    }
}

static void loop_free(struct loop *loop)
{
    int cause = errno;
    if (loop->thread_count > 0)
        eventfd_write(loop->stop_fd, 1);
    while (loop->thread_count > 0)
        pthread_join(loop->threads[--loop->thread_count], NULL);
    close_fd(&loop->epoll);
    close_fd(&loop->stop_fd);
    free(loop);
    errno = cause;
}

/* A child of the host program has none of the threads, and starts a loop of its own if it needs one. */
static void forget_after_fork(void)
{
    current = NULL;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    callback_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_after_fork);
}

static struct loop *loop_new(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return NULL;
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->stop_fd = loop->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
    if (loop->stop_fd >= 0 &&
        epoll_ctl(loop->epoll, EPOLL_CTL_ADD, loop->stop_fd, &(struct epoll_event){.events = EPOLLIN}) == 0 &&
        add_thread(loop))
        return loop;
    loop_free(loop);
    return NULL;
}

/* Gives up the lock, and then ends the loop if nothing is watched. */
static void unlock(void)
{
    struct loop *unused = current && !current->watches ? take(current) : NULL;
    pthread_mutex_unlock(&lock);
    if (unused)
        loop_free(unused);
}

bool loop_add(struct loop_watch *watch)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_fork);
    pthread_mutex_lock(&lock);
    bool is_added = (current || (current = loop_new())) && arm(current, EPOLL_CTL_ADD, watch);
    if (is_added) {
        watch->next = current->watches;
        current->watches = watch;
    }
    unlock();
    return is_added;
}

void loop_remove(struct loop_watch *watch)
{
    pthread_mutex_lock(&lock);
    if (find(current, watch))
        epoll_ctl(current->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    struct loop_watch **entry;
    while ((entry = find(current, watch)) && watch->is_running)
        pthread_cond_wait(&callback_ended, &lock);
    if (entry)
        *entry = watch->next;
    unlock();
}
