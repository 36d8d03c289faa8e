#include "guard/watcher.h"

#include "base/loop.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/socket.h>

/* A watcher that falls this far behind gets IN_Q_OVERFLOW, as from the kernel. */
#define QUEUE_LIMIT ((size_t)512 << 10)
/* Enough to empty the kernel's queue, and a bound while events keep coming. */
#define READ_LIMIT 256

/* The shared instance. */
struct hub {
    struct loop_watch watch;
    struct watcher *watchers;
};

static struct hub *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/*
 * The last close of an inotify descriptor waits for a grace period of the kernel, which is longer than a whole run.
 * So the last reference is left in a socket's queue, beside the only reference to that socket. The kernel collects
 * such cycles as soon as the socket is closed, on a thread of its own. On older kernels, or if a step fails,
 * this is as slow as close.
 */
static void close_without_waiting(int *fd)
{
    int pair[2] = {-1, -1};
    if (*fd >= 0 && socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) == 0) {
        const int sent[] = {*fd, pair[1]};
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof sent)] = {0};
        struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof sent), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), sent, sizeof sent);
        (void)sendmsg(pair[0], &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    close_fd(fd);
    close_fd(&pair[1]);
    close_fd(&pair[0]);
}

static bool watches(const struct watcher *watcher, int number)
{
    list_each (each, &watcher->numbers)
        if (*each == number)
            return true;
    return false;
}

static void enqueue(struct watcher *watcher, const struct inotify_event *event)
{
    if (watcher->queue.length == 0)
        eventfd_write(watcher->fd, 1);
    watcher->has_overflowed |= !buffer_append(&watcher->queue, event, sizeof *event + event->len);
}

/* Needs the lock. */
static void distribute(struct hub *hub)
{
    _Alignas(struct inotify_event) char bytes[16384];
    ssize_t length;
    for (unsigned reads = 0; reads < READ_LIMIT && (length = read(hub->watch.fd, bytes, sizeof bytes)) > 0; reads++) {
        for (const char *at = bytes; at < bytes + length;) {
            const struct inotify_event *event = (const void *)at;
            for (struct watcher *watcher = hub->watchers; watcher; watcher = watcher->next)
                if ((event->mask & IN_Q_OVERFLOW) || watches(watcher, event->wd))
                    enqueue(watcher, event);
            at += sizeof *event + event->len;
        }
    }
}

static void on_readable(void *hub)
{
    pthread_mutex_lock(&lock);
    distribute(hub);
    pthread_mutex_unlock(&lock);
}

static void hub_free(struct hub *hub)
{
    int cause = errno;
    loop_remove(&hub->watch);
    close_without_waiting(&hub->watch.fd);
    free(hub);
    errno = cause;
}

static struct hub *hub_new(void)
{
    struct hub *hub = malloc(sizeof *hub);
    if (!hub)
        return NULL;
    *hub = (struct hub){.watch = {inotify_init1(IN_NONBLOCK | IN_CLOEXEC), on_readable, .context = hub}};
    if (hub->watch.fd >= 0 && loop_add(&hub->watch))
        return hub;
    hub_free(hub);
    return NULL;
}

/* A child of the host program that read the same instance would take its parent's events. */
static void forget_after_fork(void)
{
    current = NULL;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_after_fork);
}

bool watcher_open(struct watcher *watcher, bool is_shared)
{
    *watcher = (struct watcher){.queue = BUFFER_UP_TO(QUEUE_LIMIT)};
    watcher->fd = is_shared ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watcher->fd < 0 || !is_shared)
        return watcher->fd >= 0;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_fork);
    pthread_mutex_lock(&lock);
    if (current || (current = hub_new())) {
        watcher->hub = current;
        watcher->next = current->watchers;
        current->watchers = watcher;
    }
    pthread_mutex_unlock(&lock);
    return watcher->hub != NULL;
}

int watcher_add(struct watcher *watcher, const char *path, uint32_t events)
{
    if (!watcher->hub)
        return inotify_add_watch(watcher->fd, path, events | IN_MASK_ADD);
    pthread_mutex_lock(&lock);
    int number = inotify_add_watch(watcher->hub->watch.fd, path, events | IN_MASK_ADD);
    if (number >= 0 && !watches(watcher, number))
        list_add(&watcher->arena, &watcher->numbers, number);
    pthread_mutex_unlock(&lock);
    if (watcher->arena.failed)
        errno = ENOMEM;
    return watcher->arena.failed ? -1 : number;
}

/* Moves whole events from the queue. */
static size_t dequeue(struct watcher *watcher, char *bytes, size_t size)
{
    struct inotify_event event = {.wd = -1, .mask = IN_Q_OVERFLOW};
    if (watcher->has_overflowed) {
        watcher->has_overflowed = false;
        buffer_clear(&watcher->queue);
        memcpy(bytes, &event, sizeof event);
        return sizeof event;
    }
    size_t length = 0;
    for (; length < watcher->queue.length; length += sizeof event + event.len) {
        memcpy(&event, watcher->queue.bytes + length, sizeof event);
        if (length + sizeof event + event.len > size)
            break;
    }
    memcpy(bytes, buffer_text(&watcher->queue), length);
    buffer_consume(&watcher->queue, length);
    return length;
}

ssize_t watcher_read(struct watcher *watcher, char *bytes, size_t size)
{
    if (!watcher->hub)
        return read(watcher->fd, bytes, size);
    pthread_mutex_lock(&lock);
    distribute(watcher->hub);
    size_t length = dequeue(watcher, bytes, size);
    if (watcher->queue.length == 0)
        eventfd_read(watcher->fd, &(eventfd_t){0});
    pthread_mutex_unlock(&lock);
    return (ssize_t)length;
}

/* Needs the lock. */
static void leave(struct hub *hub, const struct watcher *watcher)
{
    struct watcher **entry = &hub->watchers;
    while (*entry != watcher)
        entry = &(*entry)->next;
    *entry = watcher->next;
    list_each (number, &watcher->numbers) {
        const struct watcher *other = hub->watchers;
        while (other && !watches(other, *number))
            other = other->next;
        if (!other)
            inotify_rm_watch(hub->watch.fd, *number);
    }
}

void watcher_close(struct watcher *watcher)
{
    struct hub *hub = take(watcher->hub);
    if (!hub) {
        close_without_waiting(&watcher->fd);
        return;
    }
    pthread_mutex_lock(&lock);
    if (hub == current)
        leave(hub, watcher);
    struct hub *unused = hub == current && !hub->watchers ? take(current) : NULL;
    pthread_mutex_unlock(&lock);
    if (unused)
        hub_free(unused);
    close_fd(&watcher->fd);
    buffer_free(&watcher->queue);
    arena_free(&watcher->arena);
}
