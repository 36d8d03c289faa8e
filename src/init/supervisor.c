#include "init/supervisor.h"

#include "base/clock.h"
#include "init/process_stats.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#define SHORTEST_INTERVAL (5 * MILLISECOND)
#define CPU_INTERVAL (20 * MILLISECOND)
#define LONGEST_INTERVAL (100 * MILLISECOND)
/* About the fastest that processes can touch new memory. */
#define BYTES_PER_NANOSECOND 8
#define CPU_BURST (50 * MILLISECOND)

static bool is_needed(const struct supervisor *supervisor)
{
    return supervisor->memory || supervisor->pids || supervisor->millicpus;
}

static int64_t interval(const struct supervisor *supervisor, uint64_t memory)
{
    int64_t longest = supervisor->millicpus ? CPU_INTERVAL : LONGEST_INTERVAL;
    if (!supervisor->memory)
        return longest;
    uint64_t room = supervisor->memory > memory ? supervisor->memory - memory : 0;
    return earlier(longest, SHORTEST_INTERVAL + (int64_t)(room / BYTES_PER_NANOSECOND));
}

bool supervisor_start(struct supervisor *supervisor, cordon_error **error)
{
    supervisor->last_sample = clock_now();
    supervisor->next_sample = supervisor->last_sample + interval(supervisor, 0);
    struct rlimit limit;
    if (!supervisor->pids || (getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_max <= supervisor->pids))
        return true;
    /* One more, for the monitor outside. */
    limit.rlim_cur = limit.rlim_max = supervisor->pids + 1;
    return setrlimit(RLIMIT_NPROC, &limit) == 0 || fail_errno(error, "cannot limit the number of processes");
}

static uint64_t scratch_in_use(const struct supervisor *supervisor)
{
    uint64_t used = 0;
    list_each (path, &supervisor->scratch) {
        struct statfs status;
        if (statfs(*path, &status) == 0)
            used += (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
    }
    return used;
}

static uint64_t check_memory(struct supervisor *supervisor, struct process_stats stats)
{
    uint64_t scratch = scratch_in_use(supervisor);
    if (supervisor->memory && stats.resident + scratch > supervisor->memory)
        stats = process_stats_take(true);
    /* Shared memory is mostly files in scratch space, which are counted already. */
    uint64_t used = stats.anonymous + (stats.shared > scratch ? stats.shared : scratch);
    if (used > supervisor->peak_memory)
        supervisor->peak_memory = used;

    /* A kill takes two samples in a row, because a vfork child shows its parent's memory again for a moment. */
    bool is_over = supervisor->memory && used > supervisor->memory;
    bool is_killed = is_over && supervisor->was_over && stats.largest > 1 && kill(stats.largest, SIGKILL) == 0;
    supervisor->memory_kills += is_killed;
    supervisor->was_over = is_over && !is_killed;
    return used;
}

static void throttle(struct supervisor *supervisor, int64_t elapsed, int64_t used)
{
    int64_t earned = earlier(elapsed, SECOND) / 1000 * (int64_t)supervisor->millicpus;
    supervisor->cpu_credit = earlier(supervisor->cpu_credit + earned - used, CPU_BURST);
    bool must_pause = supervisor->cpu_credit < 0;
    if (must_pause || supervisor->is_paused)
        kill(-1, must_pause ? SIGSTOP : SIGCONT);
    supervisor->is_paused = must_pause;
}

void supervisor_sample(struct supervisor *supervisor)
{
    int64_t start = clock_now();
    struct process_stats stats = process_stats_take(false);
    /* The reading falls when a process ends that nobody waits for. */
    int64_t used = stats.cpu_time > supervisor->last_cpu_reading ? stats.cpu_time - supervisor->last_cpu_reading : 0;
    supervisor->last_cpu_reading = stats.cpu_time;
    supervisor->cpu_time += used;
    if (supervisor->millicpus)
        throttle(supervisor, start - supervisor->last_sample, used);
    if (supervisor->pids && stats.tasks + 1 >= supervisor->pids)
        supervisor->samples_at_pids_limit++;
    uint64_t memory = check_memory(supervisor, stats);

    /* Sampling takes at most a fifth of the time, unless the next sample decides on a kill. */
    int64_t rest = supervisor->was_over ? 0 : earlier(4 * (clock_now() - start), LONGEST_INTERVAL);
    supervisor->last_sample = start;
    supervisor->next_sample = deadline_in(rest + interval(supervisor, memory));
}

int64_t supervisor_tick(struct supervisor *supervisor)
{
    if (!is_needed(supervisor))
        return NO_DEADLINE;
    if (clock_now() >= supervisor->next_sample)
        supervisor_sample(supervisor);
    return supervisor->next_sample;
}
