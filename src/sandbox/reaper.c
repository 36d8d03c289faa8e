#include "sandbox/reaper.h"

#include "base/clock.h"

#include <poll.h>

#define REAPER_TIMEOUT (10 * SECOND)

static void reap(struct reaper *reaper, bool may_wait)
{
    size_t kept = 0;
    for (size_t i = 0; i < reaper->count; i++) {
        struct process *process = &reaper->processes[i];
        if (may_wait || poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) == 1)
            process_finish(process, deadline_in(REAPER_TIMEOUT));
        else
            reaper->processes[kept++] = *process;
    }
    reaper->count = kept;
}

void reaper_add(struct reaper *reaper, struct process *process)
{
    pthread_mutex_lock(&reaper->lock);
    reap(reaper, false);
    if (process->pidfd >= 0 && reaper->count < REAPER_LIMIT) {
        reaper->processes[reaper->count++] = *process;
        *process = NO_PROCESS;
    }
    pthread_mutex_unlock(&reaper->lock);
    process_finish(process, deadline_in(REAPER_TIMEOUT));
}

void reaper_finish(struct reaper *reaper)
{
    pthread_mutex_lock(&reaper->lock);
    reap(reaper, true);
    pthread_mutex_unlock(&reaper->lock);
}
