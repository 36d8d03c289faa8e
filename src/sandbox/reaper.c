#include "sandbox/reaper.h"

#include "base/clock.h"

#include <poll.h>

#define DEPARTURE_TIMEOUT (10 * SECOND)

static void reap(struct departures *departures, bool may_wait)
{
    size_t kept = 0;
    for (size_t i = 0; i < departures->count; i++) {
        struct process *process = &departures->processes[i];
        if (may_wait || poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) == 1)
            process_finish(process, deadline_in(DEPARTURE_TIMEOUT));
        else
            departures->processes[kept++] = *process;
    }
    departures->count = kept;
}

void departures_add(struct departures *departures, struct process *process)
{
    pthread_mutex_lock(&departures->lock);
    reap(departures, false);
    if (process->pidfd >= 0 && departures->count < DEPARTURE_LIMIT) {
        departures->processes[departures->count++] = *process;
        *process = NO_PROCESS;
    }
    pthread_mutex_unlock(&departures->lock);
    process_finish(process, deadline_in(DEPARTURE_TIMEOUT));
}

void departures_finish(struct departures *departures)
{
    pthread_mutex_lock(&departures->lock);
    reap(departures, true);
    pthread_mutex_unlock(&departures->lock);
}
