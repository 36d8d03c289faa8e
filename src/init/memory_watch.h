/*
 * The memory limit of a sandbox that has no cgroup: adds up what the sandbox holds, and kills until that fits.
 *
 * Some shared memory shows nowhere in the sandbox's /proc: a memfd in flight on a socket or in an undumpable process,
 * and the pages of a shared mapping that no page table points to. It does show in the machine's total. So the growth
 * of that total while the sandbox runs is charged to it, but only as far as its processes could be holding such memory.
 * An anonymous mapping grows only by page faults, so those bound it too, however long it is.
 */
#pragma once

#include "init/held_memory.h"

struct memory_watch {
    uint64_t limit;         /* 0: it only measures */
    struct strings scratch; /* tmpfs mounts, whose content is memory too */
    int diag;               /* with a limit: a NETLINK_SOCK_DIAG socket, or -1 */

    int64_t last_scan;
    struct held_memory held;     /* as of that scan */
    int64_t machine_shared;      /* the machine's shared memory, less the sandbox's scratch files and segments */
    uint64_t shared_growth;      /* how much of that may be the sandbox's */
    uint64_t mapped_growth;      /* how much of the growth came with as many page faults in the sandbox */
    uint64_t page_faults;        /* as of the last sample */
    uint64_t scratch_after_kill; /* or less, if files were removed since */
    bool has_inner_tmpfs;        /* a command has mounted one, which PID 1 cannot measure */
    bool was_over, has_just_killed;

    uint64_t peak, kills;
};

/* Call it before the seccomp filter is installed, which refuses the socket that it opens. */
void memory_watch_start(struct memory_watch *watch, uint64_t limit);
void memory_watch_close(struct memory_watch *watch);
/* After a time with no samples, so that what the machine did meanwhile is not charged. */
void memory_watch_resume(struct memory_watch *watch);
/* What scratch files and System V objects hold. */
uint64_t memory_watch_stored(const struct memory_watch *watch);
/* Returns the memory in use. last_activity is when the processes last used CPU time. */
uint64_t memory_watch_check(struct memory_watch *watch, struct process_stats *stats, int64_t last_activity);
