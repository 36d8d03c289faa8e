#include "init/usage.h"

#include "base/clock.h"
#include "init/process_stats.h"
#include "init/reply.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

/* A child of this process, with all that is below it. */
struct branch {
    pid_t pid;
    uint64_t memory, processes;
    int64_t cpu_time;
};

static int compare_pids(const void *a, const void *b)
{
    return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

/* Keeps only the processes below this one, and replaces the parent of each with the top of its branch. */
static struct process_stats take_descendants(struct arena *arena)
{
    struct process_stats all = process_stats_take(arena, NULL, 0);
    struct process_stats below = {0};
    if (all.commands.count > 0)
        qsort(all.commands.items, all.commands.count, sizeof *all.commands.items, compare_pids);
    pid_t self = getpid();
    list_each (process, &all.commands) {
        const struct process *top = process;
        /* The readings are not of one moment, so they might form a ring. */
        for (size_t steps = all.commands.count; top && top->parent != self && steps > 0; steps--)
            top = bsearch(&(struct process){.pid = top->parent}, all.commands.items, all.commands.count, sizeof *top,
                          compare_pids);
        struct process kept = *process;
        kept.parent = top && top->parent == self ? top->pid : 0;
        if (kept.parent || self == 1)
            list_add(arena, &below.commands, kept);
    }
    return below;
}

void usage_signal_descendants(int signal_number)
{
    auto_arena struct arena arena = {0};
    struct process_stats stats = take_descendants(&arena);
    list_each (process, &stats.commands)
        kill(process->pid, signal_number);
}

static bool is_helper(const struct init *init, pid_t pid)
{
    for (size_t i = 0; i < HELPER_LIMIT; i++)
        if (init->helpers[i] == pid)
            return true;
    return false;
}

static struct branch measure(const struct init *init, const struct process_stats *stats, pid_t top)
{
    struct branch branch = {.pid = top};
    list_each (process, &stats->commands) {
        if (top && process->parent != top)
            continue;
        branch.cpu_time += process->cpu_time;
        if (process->pid == process->parent && is_helper(init, process->pid))
            continue;
        branch.memory += process->anonymous + process->shared + process->kernel;
        branch.processes++;
    }
    return branch;
}

static void add_branch(struct frame *frame, struct branch branch)
{
    frame_add_number(frame, (uint64_t)branch.pid);
    frame_add_number(frame, branch.memory);
    frame_add_number(frame, (uint64_t)branch.cpu_time);
    frame_add_number(frame, branch.processes);
}

void usage_report(struct init *init, struct frame *request)
{
    auto_arena struct arena arena = {0};
    struct process_stats stats = take_descendants(&arena);
    auto_close int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (proc < 0 || arena.failed) {
        reply_failure(init, request->id, proc < 0 ? errno : ENOMEM, "cannot look at the sandbox's processes");
        return;
    }
    process_stats_divide_pages(&stats, proc);

    struct branch whole = measure(init, &stats, 0);
    struct rusage ended = {0};
    getrusage(RUSAGE_CHILDREN, &ended);
    whole.cpu_time += (ended.ru_utime.tv_sec + ended.ru_stime.tv_sec) * SECOND +
                      (ended.ru_utime.tv_usec + ended.ru_stime.tv_usec) * 1000;
    /* A process's shared memory is mostly scratch files that it has mapped, so only the larger of the two counts. */
    uint64_t mapped = 0;
    list_each (process, &stats.commands)
        mapped += process->shared;
    uint64_t stored = init->is_pid_1 ? memory_watch_stored(&init->supervisor.watch) : 0;
    whole.memory += stored > mapped ? stored - mapped : 0;

    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    add_branch(&done, whole);
    for (size_t i = 0; i < HELPER_LIMIT; i++)
        if (init->helpers[i])
            add_branch(&done, measure(init, &stats, init->helpers[i]));
    reply(init, &done);
}
