#include "base/fd.h"
#include "keeper/program/keeper.h"
#include "keeper/saved_output.h"
#include "sandbox/long_lived.h"

#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/signalfd.h>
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
    if (asks_to_stop && keeper->stopper_count < CONNECTION_LIMIT)
        keeper->stoppers[keeper->stopper_count++] = take_fd(connection);
    close_fd(connection);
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
    bool has_started =
        keeper->call_count < CONNECTION_LIMIT ? start_call(keeper, connection, &error) : fail_busy(&error);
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
        for (size_t i = 0; i < CONNECTION_LIMIT; i++)
            if (keeper->connections[i] >= 0)
                shutdown(keeper->connections[i], how);
        pthread_mutex_unlock(&keeper->lock);
        if (left == 0 || !fd_wait(keeper->wake_fd, POLLIN, -1, deadline))
            return left == 0;
    }
}

/* Traffic and detached commands are activity, as a call is. A paused sandbox is kept until it is resumed or stopped. */
static int64_t find_expiry(struct keeper *keeper)
{
    int64_t traffic_at = sandbox_last_traffic(sandbox_of(keeper->sandbox));
    int64_t detached_at = processes_last_activity(&sandbox_of(keeper->sandbox)->processes);
    bool is_paused = sandbox_is_paused(sandbox_of(keeper->sandbox));
    pthread_mutex_lock(&keeper->lock);
    int64_t used_at = MAX(keeper->last_used, MAX(traffic_at, detached_at));
    bool may_expire = keeper->call_count == 0 && keeper->idle_time > 0 && !is_paused;
    pthread_mutex_unlock(&keeper->lock);
    return may_expire ? used_at + keeper->idle_time : NO_DEADLINE;
}

static bool is_asked_to_stop(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    bool is_asked = keeper->stopper_count > 0;
    pthread_mutex_unlock(&keeper->lock);
    return is_asked;
}

static enum log_end accept_calls(struct keeper *keeper, int listener, int signals)
{
    for (bool is_trimmed = false; !is_asked_to_stop(keeper);) {
        int64_t expiry = find_expiry(keeper);
        if (clock_now() >= expiry)
            return END_IDLE;
        struct pollfd watched[] = {{.fd = listener, .events = POLLIN},
                                   {.fd = keeper->wake_fd, .events = POLLIN},
                                   {.fd = signals, .events = POLLIN},
                                   {.fd = keeper->failure_fd, .events = POLLIN},
                                   {.fd = keeper->is_tied ? KEEPER_STARTER_FD : -1}};
        int64_t deadline = is_trimmed ? expiry : earlier(expiry, deadline_in(TRIM_DELAY));
        is_trimmed = poll(watched, COUNT_OF(watched), deadline_timeout(deadline)) == 0;
        struct signalfd_siginfo signal;
        if (watched[2].revents && read(signals, &signal, sizeof signal) > 0)
            return END_SIGNAL;
        if (watched[3].revents)
            return END_FAILED;
        /* Only once, since a sandbox whose changes cannot be saved stays up. */
        if (watched[4].revents) {
            keeper->is_tied = false;
            return END_STOPPED;
        }
#ifdef __GLIBC__
        if (is_trimmed)
            malloc_trim(0);
#endif
        if (watched[1].revents)
            eventfd_read(keeper->wake_fd, &(eventfd_t){0});
        if (watched[0].revents)
            accept_call(keeper, listener);
    }
    return END_STOPPED;
}

/* Says why the sandbox stays up, to those who asked it to stop and in its log. */
static void refuse_to_stop(struct keeper *keeper, const cordon_error *error)
{
    log_error(&sandbox_of(keeper->sandbox)->log, error);
    pthread_mutex_lock(&keeper->lock);
    while (keeper->stopper_count > 0) {
        auto_close int connection = keeper->stoppers[--keeper->stopper_count];
        send_failure(connection, error);
    }
    keeper->last_used = clock_now();
    pthread_mutex_unlock(&keeper->lock);
}

/* A call that is still at work after this would be waited for without end, and its sandbox could not be saved. */
static cordon_result *shut_down(struct keeper *keeper, cordon_error **error)
{
    sandbox_prepare_shutdown(sandbox_of(keeper->sandbox));
    if (end_calls(keeper, SHUT_RD) || end_calls(keeper, SHUT_RDWR))
        return cordon_sandbox_shutdown(keeper->sandbox, error);
    (void)fail_with_hint(error, ERROR_UNAVAILABLE, "try again, or kill its keeper, whose pid 'cordon ls' shows",
                         "the sandbox stays up, since a call to it has not ended");
    return NULL;
}

/* A `cordon stop` that was interrupted, or gave up waiting, hears nothing of how the sandbox ended. */
static enum log_end name_end(const struct keeper *keeper, enum log_end end)
{
    for (size_t i = 0; i < keeper->stopper_count; i++)
        if (poll(&(struct pollfd){.fd = keeper->stoppers[i]}, 1, 0) == 0)
            return END_STOPPED;
    return end == END_STOPPED ? END_STOPPED_UNHEARD : end;
}

void serve(struct keeper *keeper, int listener, int signals)
{
    for (size_t i = 0; i < CONNECTION_LIMIT; i++)
        keeper->connections[i] = -1;
    keeper->last_used = clock_now();
    cordon_result *result = NULL;
    enum log_end end = END_FAILED;
    while (!result) {
        auto_error cordon_error *error = NULL;
        end = accept_calls(keeper, listener, signals);
        if (!(result = shut_down(keeper, &error)))
            refuse_to_stop(keeper, error);
    }
    auto_error cordon_error *unsaved = NULL;
    if (!saved_output_write(keeper->sandbox, keeper->name.text, &unsaved))
        logs_add(&keeper->logs, CORDON_LOG_WARNING, unsaved->message);
    logs_end(&keeper->logs, name_end(keeper, end), cordon_result_error(result), cordon_result_json(result));
    for (size_t i = 0; i < keeper->stopper_count; i++) {
        list_each (notice, &sandbox_of(keeper->sandbox)->report.notices.list)
            send_log_line(&keeper->stoppers[i], notice->level, notice->text);
        keeper_send_result(keeper->stoppers[i], result);
    }
    cordon_result_free(result);
}
