#include "init/memory_watch.h"

#include "base/clock.h"
#include "init/proc_text.h"

#include <linux/netlink.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/vfs.h>

/* What tmpfs itself reckons for an inode and its name. */
#define INODE_COST 1024
/* Between scans of descriptors and mappings, while the processes run and while they sleep. */
#define BUSY_SCAN_INTERVAL (200 * MILLISECOND)
#define QUIET_SCAN_INTERVAL (5 * SECOND)
/* CPU time is counted in ticks, so a process that shows none in one sample may still have run. */
#define ACTIVITY_SPAN (100 * MILLISECOND)
/* Enough for a shell and rm. */
#define CLEAN_UP_ROOM (16 << 20)

/* Memory that belongs to no process, and outlasts a kill. */
struct stored {
    uint64_t blocks, inodes;
    struct ipc_memory ipc;
};

static struct stored measure_stored(const struct memory_watch *watch)
{
    struct stored stored = {.ipc = held_memory_of_ipc()};
    list_each (path, &watch->scratch) {
        struct statfs status;
        if (statfs(*path, &status) != 0)
            continue;
        stored.blocks += (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
        stored.inodes += (status.f_files - status.f_ffree) * INODE_COST;
    }
    return stored;
}

uint64_t memory_watch_stored(const struct memory_watch *watch)
{
    struct stored stored = measure_stored(watch);
    return stored.blocks + stored.inodes + stored.ipc.segments + stored.ipc.others;
}

/* Since the last sample. Children that nobody waits for take their counts with them. */
static uint64_t take_faulted_bytes(struct memory_watch *watch, const struct process_stats *stats)
{
    uint64_t faults = stats->page_faults - MIN(stats->page_faults, watch->page_faults);
    watch->page_faults = stats->page_faults;
    return stats->ignores_children ? UINT64_MAX : faults * (uint64_t)getpagesize();
}

static void follow_machine(struct memory_watch *watch, const struct stored *stored, bool may_have_grown,
                           uint64_t faulted)
{
    char text[PROC_TEXT_SIZE];
    if (!proc_read(AT_FDCWD, "/proc", "meminfo", text))
        return;
    int64_t now = (int64_t)proc_bytes(text, "\nShmem:") - (int64_t)(stored->blocks + stored->ipc.segments);
    int64_t change = now - watch->machine_shared;
    watch->machine_shared = now;
    if (change < 0 || may_have_grown)
        watch->shared_growth = (uint64_t)MAX((int64_t)watch->shared_growth + change, 0);
    watch->mapped_growth = MIN(watch->mapped_growth + MIN((uint64_t)MAX(change, 0), faulted), watch->shared_growth);
}

void memory_watch_start(struct memory_watch *watch, uint64_t limit)
{
    watch->limit = limit;
    watch->diag = limit ? socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG) : -1;
}

void memory_watch_close(struct memory_watch *watch)
{
    if (watch->limit)
        close_fd(&watch->diag);
}

void memory_watch_resume(struct memory_watch *watch)
{
    if (!watch->limit)
        return;
    struct stored stored = measure_stored(watch);
    follow_machine(watch, &stored, false, 0);
    watch->held = (struct held_memory){0};
    watch->shared_growth = watch->mapped_growth = 0;
    watch->last_scan = clock_now();
}

static uint64_t total(const struct memory_watch *watch, const struct process_stats *stats, const struct stored *stored,
                      uint64_t other_shared)
{
    uint64_t used = stored->inodes + stored->ipc.others + watch->held.buffers;
    uint64_t mapped = 0;
    list_each (process, &stats->commands) {
        used += process->anonymous + process->kernel;
        mapped += process->shared;
    }
    /* Shared memory that is mapped is part of the other figure already. */
    return used + MAX(mapped, stored->blocks + stored->ipc.segments + other_shared);
}

static void scan(struct memory_watch *watch, struct process_stats *stats, int proc)
{
    watch->held = held_memory_scan(stats, proc, watch->diag, watch->limit);
    watch->last_scan = clock_now();
    uint64_t bound = watch->has_inner_tmpfs ? watch->shared_growth : 0;
    uint64_t mapped_bound = 0;
    list_each (process, &stats->commands) {
        bound += process->unseen_bound;
        mapped_bound += process->mapped_bound;
    }
    watch->mapped_growth = MIN(watch->mapped_growth, mapped_bound);
    bound += watch->mapped_growth;
    uint64_t unseen = MIN(watch->shared_growth - MIN(watch->shared_growth, watch->held.memfds), bound);
    watch->shared_growth = watch->held.memfds + unseen;
    list_each (process, &stats->commands)
        process->held += MIN(process->unseen_bound + MIN(process->mapped_bound, watch->mapped_growth), unseen);
}

static uint64_t size_of(const struct process *process)
{
    return process->anonymous + process->kernel + MAX(process->shared, process->held);
}

static int largest_first(const void *left, const void *right)
{
    return (size_of(left) < size_of(right)) - (size_of(left) > size_of(right));
}

static void kill_until_freed(struct memory_watch *watch, struct process_stats *stats, uint64_t excess)
{
    if (stats->commands.count)
        qsort(stats->commands.items, stats->commands.count, sizeof *stats->commands.items, largest_first);
    size_t killed = 0;
    for (uint64_t freed = 0; freed < excess && killed < stats->commands.count; killed++) {
        watch->kills += kill(stats->commands.items[killed].pid, SIGKILL) == 0;
        freed += size_of(&stats->commands.items[killed]);
    }
    if (killed == stats->commands.count)
        held_memory_remove_ipc();
}

static uint64_t measure(struct memory_watch *watch, struct process_stats *stats, const struct stored *stored,
                        int64_t last_activity)
{
    int64_t now = clock_now();
    follow_machine(watch, stored, now - last_activity < ACTIVITY_SPAN, take_faulted_bytes(watch, stats));
    int64_t scan_interval = last_activity > watch->last_scan - ACTIVITY_SPAN ? BUSY_SCAN_INTERVAL : QUIET_SCAN_INTERVAL;
    /* Until the pages are divided and the growth is bounded, the total errs on the high side. */
    if (total(watch, stats, stored, MAX(watch->shared_growth, watch->held.memfds)) > watch->limit ||
        now - watch->last_scan >= scan_interval) {
        auto_close int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
        scan(watch, stats, proc);
        if (total(watch, stats, stored, watch->shared_growth) > watch->limit)
            process_stats_divide_pages(stats, proc);
        return total(watch, stats, stored, watch->shared_growth);
    }
    return total(watch, stats, stored, watch->held.memfds);
}

uint64_t memory_watch_check(struct memory_watch *watch, struct process_stats *stats, int64_t last_activity)
{
    struct stored stored = measure_stored(watch);
    uint64_t used = watch->limit ? measure(watch, stats, &stored, last_activity) : total(watch, stats, &stored, 0);
    watch->peak = MAX(watch->peak, used);

    /* Scratch files outlast their writer. A small command that adds none may run, so that it can remove them. */
    uint64_t scratch = stored.blocks + stored.inodes;
    watch->scratch_after_kill = watch->has_just_killed ? scratch : MIN(watch->scratch_after_kill, scratch);
    bool is_cleaning_up = scratch == watch->scratch_after_kill && scratch + CLEAN_UP_ROOM > watch->limit &&
                          watch->limit > CLEAN_UP_ROOM && used - scratch <= CLEAN_UP_ROOM;

    /* A kill takes two samples in a row, because a vfork child shows its parent's memory again for a moment. */
    bool is_over = watch->limit && used > watch->limit && !is_cleaning_up;
    watch->has_just_killed = is_over && (watch->was_over || stats->commands.count == 0);
    if (watch->has_just_killed)
        kill_until_freed(watch, stats, used - watch->limit);
    watch->was_over = is_over && !watch->has_just_killed;
    return used;
}
