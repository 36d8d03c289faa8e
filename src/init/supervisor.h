/*
 * Limits for a sandbox that has no cgroup. PID 1 samples every process from time to time, and acts afterwards:
 * it kills the largest until memory fits, and stops them all while they owe CPU time. It samples less often while
 * the processes sleep, and not at all while the sandbox holds only cordon-init and its exec helpers.
 */
#pragma once

#include "init/memory_watch.h"

struct supervisor {
    uint64_t memory, pids, millicpus; /* 0: not supervised */
    struct arena arena;
    struct memory_watch watch;
    const pid_t *helpers; /* the slots for exec helpers, which are never killed */
    size_t helper_slots;
    uint64_t helper_count; /* exec helpers that have not been reaped */

    int64_t next_sample, last_sample;
    int64_t busy_interval; /* between samples while processes run */
    int64_t last_activity; /* when CPU time was last used, or a process was started or reaped */
    uint64_t last_pid;
    int64_t last_cpu_reading;
    int64_t cpu_credit;
    bool is_paused;
    bool is_frozen; /* the freezer has stopped the processes, and only it may let them go on */

    int64_t cpu_time;
    uint64_t samples_at_pids_limit;
};

/* Sets the kernel's own limit on processes, which counts within the user namespace. */
bool supervisor_start(struct supervisor *supervisor, cordon_error **error);
bool supervisor_is_needed(const struct supervisor *supervisor);
/* Returns to the usual rate of sampling. PID 1 calls it on SIGCHLD, which every command sends it before its exec. */
void supervisor_resume(struct supervisor *supervisor);
/* Takes a sample if one is due, and returns the time of the next. */
int64_t supervisor_tick(struct supervisor *supervisor);
void supervisor_sample(struct supervisor *supervisor);
