#include "base/fd.h"
#include "keeper/program/keeper.h"
#include "sandbox/standing.h"

#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* How long calls get to report that they were cancelled, and then to notice that their client is cut off. */
#define STOP_GRACE (5 * SECOND)
/* After this much quiet, freed memory goes back to the kernel. */
#define TRIM_DELAY (200 * MILLISECOND)

struct place {
    struct keeper *keeper;
    size_t index;
};

/* A connection that asks to stop is left open: its client learns from the keeper's exit that all is gone. */
static void *run_call(void *context)
{
    auto_free struct place *place = context;
    struct keeper *keeper = place->keeper;
    int *connection = &keeper->connections[place->index];
    bool asks_to_stop = serve_call(keeper, *connection);
    pthread_mutex_lock(&keeper->lock);
    if (asks_to_stop)
        take_fd(connection);
    close_fd(connection);
    keeper->is_stopping |= asks_to_stop;
    keeper->call_count--;
    keeper->last_used = clock_now();
    eventfd_write(keeper->wake_fd, 1);
    pthread_mutex_unlock(&keeper->lock);
    return NULL;
}

/* With the lock held, and a place free. */
static bool start_call(struct keeper *keeper, int connection, cordon_error **error)
{
    auto_free struct place *place = malloc(sizeof *place);
    if (!place)
        return fail_no_memory(error);
    *place = (struct place){keeper, 0};
    while (keeper->connections[place->index] >= 0)
        place->index++;
    keeper->connections[place->index] = connection;
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, run_call, place)) != 0) {
        keeper->connections[place->index] = -1;
        return fail_errno(error, "the keeper cannot start a thread");
    }
    place = NULL;
    pthread_detach(thread);
    keeper->call_count++;
    return true;
}

static void accept_call(struct keeper *keeper, int listener)
{
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0) {
        /* Out of descriptors, the listener stays readable. */
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, NULL);
        return;
    }
    auto_error cordon_error *error = NULL;
    pthread_mutex_lock(&keeper->lock);
    bool has_started = keeper->call_count < CALL_LIMIT
                           ? start_call(keeper, connection, &error)
                           : fail_with_hint(&error, ERROR_UNAVAILABLE, "wait for some to end",
                                            "the sandbox is serving %d calls already", CALL_LIMIT);
    pthread_mutex_unlock(&keeper->lock);
    if (has_started)
        return;
    error_mark_retryable(&error);
    send_failure(connection, error);
    close(connection);
}

/* Shuts every connection down like this, and says whether their calls ended in time. */
static bool end_calls(struct keeper *keeper, int how)
{
    for (int64_t deadline = deadline_in(STOP_GRACE);;) {
        eventfd_read(keeper->wake_fd, &(eventfd_t){0});
        pthread_mutex_lock(&keeper->lock);
        size_t left = keeper->call_count;
        for (size_t i = 0; i < CALL_LIMIT; i++)
            if (keeper->connections[i] >= 0)
                shutdown(keeper->connections[i], how);
        pthread_mutex_unlock(&keeper->lock);
        if (left == 0 || !fd_wait(keeper->wake_fd, POLLIN, -1, deadline))
            return left == 0;
    }
}

bool serve(struct keeper *keeper, int listener, int signals)
{
    for (size_t i = 0; i < CALL_LIMIT; i++)
        keeper->connections[i] = -1;
    keeper->last_used = clock_now();
    for (bool is_trimmed = false;;) {
        pthread_mutex_lock(&keeper->lock);
        bool is_stopping = keeper->is_stopping;
        bool may_expire = keeper->call_count == 0 && keeper->idle_time > 0;
        int64_t expiry = may_expire ? keeper->last_used + keeper->idle_time : NO_DEADLINE;
        pthread_mutex_unlock(&keeper->lock);
        if (is_stopping || clock_now() >= expiry)
            break;

        struct pollfd watched[] = {{.fd = listener, .events = POLLIN},
                                   {.fd = keeper->wake_fd, .events = POLLIN},
                                   {.fd = signals, .events = POLLIN},
                                   {.fd = ((struct standing *)keeper->sandbox)->stop_fd, .events = POLLIN}};
        int64_t deadline = is_trimmed ? expiry : earlier(expiry, deadline_in(TRIM_DELAY));
        int count = poll(watched, COUNT_OF(watched), deadline_timeout(deadline));
        if ((count < 0 && errno != EINTR) || watched[2].revents || watched[3].revents)
            break;
        is_trimmed = count == 0;
        if (is_trimmed)
            malloc_trim(0);
        if (watched[1].revents)
            eventfd_read(keeper->wake_fd, &(eventfd_t){0});
        if (watched[0].revents)
            accept_call(keeper, listener);
    }
    return end_calls(keeper, SHUT_RD) || end_calls(keeper, SHUT_RDWR);
}
