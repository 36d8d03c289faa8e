/* The public calls on a command in progress, of any kind. */
#include "base/clock.h"
#include "base/sigpipe.h"
#include "sandbox/handle.h"

static int64_t list_awaited(cordon_exec *exec, struct pollfd awaited[EXEC_FD_LIMIT])
{
    for (size_t i = 0; i < EXEC_FD_LIMIT; i++)
        awaited[i] = (struct pollfd){.fd = -1};
    return exec->is_done ? 0 : exec->calls->awaited(exec, awaited);
}

static void advance(cordon_exec *exec, struct pollfd *also, int64_t latest)
{
    struct pollfd awaited[EXEC_FD_LIMIT + 1] = {[EXEC_FD_LIMIT] = also ? *also : (struct pollfd){.fd = -1}};
    int64_t deadline = earlier(list_awaited(exec, awaited), latest);
    /* After a failure, which can only be a signal or a passing lack of memory, nothing is marked as ready. */
    poll(awaited, COUNT_OF(awaited), deadline_timeout(deadline));
    if (also)
        *also = awaited[EXEC_FD_LIMIT];
    if (!exec->is_done)
        exec->calls->step(exec, awaited);
}

void exec_wait(cordon_exec *exec, struct pollfd *also)
{
    advance(exec, also, NO_DEADLINE);
}

static bool arm(cordon_exec *exec)
{
    struct pollfd awaited[EXEC_FD_LIMIT];
    int64_t deadline = list_awaited(exec, awaited);
    return poller_arm(&exec->poller, awaited, EXEC_FD_LIMIT, deadline);
}

int cordon_exec_fd(cordon_exec *exec, cordon_error **error)
{
    /* The first call makes the timer, so that no later one needs a descriptor. */
    if (exec->poller.fd >= 0 || (poller_open(&exec->poller) && poller_arm(&exec->poller, NULL, 0, 0) && arm(exec)))
        return exec->poller.fd;
    error_set_errno(error, "cannot make a descriptor for the command");
    poller_close(&exec->poller);
    return -1;
}

bool cordon_exec_poll(cordon_exec *exec)
{
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    poller_disarm(&exec->poller);
    advance(exec, NULL, 0);
    /* If the kernel has no room to watch, a timer brings the caller back. */
    if (exec->poller.fd >= 0 && !arm(exec))
        poller_arm(&exec->poller, NULL, 0, deadline_in(10 * MILLISECOND));
    return exec->is_done;
}

cordon_result *cordon_exec_finish(cordon_exec *exec, cordon_error **error)
{
    if (!exec)
        return NULL;
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    poller_close(&exec->poller);
    return exec->calls->finish(exec, error);
}
