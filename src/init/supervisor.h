/*
 * Limits for a sandbox that has no cgroup. PID 1 samples every process from time to time, and acts afterwards:
 * it kills the largest when memory is over, and stops them all while they owe CPU time.
 */
#pragma once

#include "base/arena.h"

struct supervisor {
    uint64_t memory, pids, millicpus; /* 0: not supervised */
    struct arena arena;
    struct strings scratch; /* tmpfs mounts, whose content is memory too */

    int64_t next_sample, last_sample;
    int64_t last_cpu_reading;
    int64_t cpu_credit;
    bool is_paused;
    bool was_over;

    int64_t cpu_time;
    uint64_t peak_memory, memory_kills, samples_at_pids_limit;
};

/* Sets the kernel's own limit on processes, which counts within the user namespace. */
bool supervisor_start(struct supervisor *supervisor, cordon_error **error);
/* Looks if it is time to, and returns the time of the next look. */
int64_t supervisor_tick(struct supervisor *supervisor);
void supervisor_sample(struct supervisor *supervisor);
