#include "init/supervisor.h"

#include "base/clock.h"
#include "init/process_stats.h"
#include "init/relay.h"

#include <signal.h>
#include <sys/resource.h>

#define SHORTEST_INTERVAL (5 * MILLISECOND)
#define CPU_INTERVAL (20 * MILLISECOND)
#define LONGEST_INTERVAL (100 * MILLISECOND)
/* While every process sleeps, the interval is this share of the time that they have slept, up to a limit. */
#define BACKOFF_DIVISOR 8
#define BACKOFF_LIMIT SECOND
#define CPU_BURST (50 * MILLISECOND)

bool supervisor_is_needed(const struct supervisor *supervisor)
{
    return supervisor->memory || supervisor->pids || supervisor->millicpus;
}

/* However long the processes have slept, none has the time to fill the memory that is left before the next sample. */
static int64_t interval(const struct supervisor *supervisor, uint64_t memory, int64_t slept)
{
    int64_t longest = supervisor->millicpus ? CPU_INTERVAL : LONGEST_INTERVAL;
    if (slept / BACKOFF_DIVISOR > longest)
        longest = earlier(slept / BACKOFF_DIVISOR, BACKOFF_LIMIT);
    if (!supervisor->memory)
        return longest;
    uint64_t room = supervisor->memory > memory ? supervisor->memory - memory : 0;
    return earlier(longest, SHORTEST_INTERVAL + (int64_t)(room / BYTES_PER_NANOSECOND));
}

/* The kernel's limit does not bind a pod's root, and would count an image's accounts across the whole node. */
static bool counts_processes_itself(void)
{
    return relay_pid() && getuid() == 0;
}

bool supervisor_start(struct supervisor *supervisor, cordon_error **error)
{
    supervisor->next_sample = NO_DEADLINE;
    supervisor->busy_interval = interval(supervisor, 0, 0);
    memory_watch_start(&supervisor->watch, supervisor->memory);
    struct rlimit limit;
    if (!supervisor->pids || counts_processes_itself() ||
        (getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_max <= supervisor->pids))
        return true;
    /* One more, for the monitor outside. */
    limit.rlim_cur = limit.rlim_max = supervisor->pids + 1;
    return setrlimit(RLIMIT_NPROC, &limit) == 0 || fail_errno(error, "cannot limit the number of processes");
}

void supervisor_resume(struct supervisor *supervisor)
{
    supervisor->last_activity = clock_now();
    /* An idle spell earns no CPU time. */
    if (supervisor->next_sample == NO_DEADLINE) {
        supervisor->last_sample = supervisor->last_activity;
        memory_watch_resume(&supervisor->watch);
    }
    supervisor->next_sample = earlier(supervisor->next_sample, deadline_in(supervisor->busy_interval));
}

static void throttle(struct supervisor *supervisor, int64_t elapsed, int64_t used)
{
    int64_t earned = earlier(elapsed, SECOND) / 1000 * (int64_t)supervisor->millicpus;
    supervisor->cpu_credit = earlier(supervisor->cpu_credit + earned - used, CPU_BURST);
    if (supervisor->is_frozen)
        return;
    bool must_pause = supervisor->cpu_credit < 0;
    if (must_pause || supervisor->is_paused)
        kill(-1, must_pause ? SIGSTOP : SIGCONT);
    supervisor->is_paused = must_pause;
}

/* They are stopped first, so that none can fork past the list. */
static void kill_commands(const struct supervisor *supervisor)
{
    auto_arena struct arena arena = {0};
    kill(-1, SIGSTOP);
    struct process_stats stats = process_stats_take(&arena, supervisor->helpers, supervisor->helper_slots);
    list_each (process, &stats.commands)
        kill(process->pid, SIGKILL);
    if (!supervisor->is_frozen)
        kill(-1, SIGCONT);
}

void supervisor_sample(struct supervisor *supervisor)
{
    int64_t start = clock_now();
    auto_arena struct arena arena = {0};
    struct process_stats stats = process_stats_take(&arena, supervisor->helpers, supervisor->helper_slots);
    /* The reading falls when a process ends that nobody waits for. */
    int64_t used = stats.cpu_time > supervisor->last_cpu_reading ? stats.cpu_time - supervisor->last_cpu_reading : 0;
    supervisor->last_cpu_reading = stats.cpu_time;
    supervisor->cpu_time += used;
    if (supervisor->millicpus)
        throttle(supervisor, start - supervisor->last_sample, used);
    if (supervisor->pids && stats.tasks + 1 >= supervisor->pids)
        supervisor->samples_at_pids_limit++;
    if (supervisor->pids && stats.tasks > supervisor->pids && counts_processes_itself())
        kill_commands(supervisor);

    /* A process that keeps forking and exiting can be missing from a sample, but it changes the last pid. */
    bool has_forked = !stats.last_pid || stats.last_pid != supervisor->last_pid;
    supervisor->last_pid = stats.last_pid;
    if (used || has_forked || supervisor->is_paused)
        supervisor->last_activity = start;
    uint64_t memory = memory_watch_check(&supervisor->watch, &stats, supervisor->last_activity);

    /* Sampling takes at most a fifth of the time, unless the next sample decides on a kill. */
    int64_t rest = supervisor->watch.was_over ? 0 : earlier(4 * (clock_now() - start), LONGEST_INTERVAL);
    supervisor->last_sample = start;
    supervisor->busy_interval = rest + interval(supervisor, memory, 0);
    bool is_idle = !has_forked && !supervisor->is_paused && stats.processes == 1 + supervisor->helper_count;
    supervisor->next_sample =
        is_idle ? NO_DEADLINE : deadline_in(rest + interval(supervisor, memory, start - supervisor->last_activity));
    /* The CPU time of a child that nobody waits for can be read only while the child lives. */
    if (stats.ignores_children && start - supervisor->last_activity < LONGEST_INTERVAL)
        supervisor->next_sample = earlier(supervisor->next_sample, deadline_in(rest + SHORTEST_INTERVAL));
}

int64_t supervisor_tick(struct supervisor *supervisor)
{
    if (!supervisor_is_needed(supervisor))
        return NO_DEADLINE;
    if (clock_now() >= supervisor->next_sample)
        supervisor_sample(supervisor);
    return supervisor->next_sample;
}
