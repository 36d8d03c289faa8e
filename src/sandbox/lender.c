#include "sandbox/lender.h"

#include "base/fd.h"
#include "base/thread.h"
#include "sandbox/sandbox.h"
#include "storage/handover.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

/* After a failure to accept, as for want of descriptors. */
#define ACCEPT_PAUSE (100 * MILLISECOND)

struct lender {
    struct sandbox *sandbox;
    int listener, update_listener, stop;
    pthread_t thread;
};

/* The inner lock keeps a remote sandbox's changes from arriving meanwhile. */
static bool lend_paused(struct sandbox *sandbox, int connection, cordon_error **error)
{
    pthread_mutex_lock(&sandbox->storage_lock);
    bool is_done = stage_lend(sandbox->stage, error);
    if (is_done) {
        handover_answer(connection, NULL);
        fd_wait(connection, POLLRDHUP, -1, deadline_in(HANDOVER_TIMEOUT));
        is_done = stage_take_back(sandbox->stage, error);
    }
    pthread_mutex_unlock(&sandbox->storage_lock);
    return is_done;
}

static bool lend(struct sandbox *sandbox, int connection, cordon_error **error)
{
    bool was_paused = false;
    pthread_mutex_lock(&sandbox->lock);
    bool is_held = sandbox->is_closing ? fail(error, ERROR_CANCELLED, "the sandbox is being closed")
                                       : sandbox_hold_still(sandbox, &was_paused, error);
    pthread_mutex_unlock(&sandbox->lock);
    if (!is_held)
        return false;
    bool is_done = lend_paused(sandbox, connection, error);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_let_go(sandbox, was_paused);
    pthread_mutex_unlock(&sandbox->lock);
    return is_done;
}

static void answer(struct lender *lender, int listener)
{
    auto_error cordon_error *problem = NULL;
    auto_close int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0) {
        fd_wait(lender->stop, POLLIN, -1, deadline_in(ACCEPT_PAUSE));
        return;
    }
    if (cordon_sandbox_update_stage(&lender->sandbox->handle, &problem) && listener == lender->listener)
        lend(lender->sandbox, connection, &problem);
    handover_answer(connection, problem);
}

static void *serve(void *context)
{
    struct lender *lender = context;
    for (;;) {
        struct pollfd watched[] = {
            {lender->stop, POLLIN, 0}, {lender->listener, POLLIN, 0}, {lender->update_listener, POLLIN, 0}};
        if ((poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR) || watched[0].revents)
            return NULL;
        for (size_t i = 1; i < COUNT_OF(watched); i++)
            if (watched[i].revents)
                answer(lender, watched[i].fd);
    }
}

bool lender_start(struct lender **started, struct sandbox *sandbox, cordon_error **error)
{
    auto_close int listener = stage_listen(sandbox->stage, HANDOVER_SOCKET);
    if (listener < 0)
        return true;
    auto_close int update_listener =
        sandbox->facts->features.is_remote ? stage_listen(sandbox->stage, UPDATE_SOCKET) : -1;
    auto_close int stop = eventfd(0, EFD_CLOEXEC);
    auto_free struct lender *lender = malloc(sizeof *lender);
    if (!lender)
        return fail_no_memory(error);
    *lender = (struct lender){sandbox, listener, update_listener, .stop = stop};
    if (stop < 0 || !thread_start(&lender->thread, serve, lender))
        return fail_errno(error, "cannot offer the stage to applies");
    take_fd(&listener);
    take_fd(&update_listener);
    take_fd(&stop);
    *started = take(lender);
    return true;
}

void lender_stop(struct lender *lender)
{
    if (!lender)
        return;
    eventfd_write(lender->stop, 1);
    pthread_join(lender->thread, NULL);
    close_fd(&lender->listener);
    close_fd(&lender->update_listener);
    close_fd(&lender->stop);
    free(lender);
}
