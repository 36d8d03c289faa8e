/*
 * The cgroups of one native sandbox. Each is named after the run, and is live while its folder is locked: the kernel
 * drops that lock however the owner ends.
 */
#pragma once

#include "backend/native/cgroup_place.h"

#define CGROUP_PREFIX "cordon-"
#define CGROUP_CPU_PERIOD UINT64_C(100000) /* in microseconds */

struct cgroup {
    struct cgroup_place place;
    struct strings folders;          /* those that were made: one in version 2, one a hierarchy in version 1 */
    int locks[CONTROLLER_COUNT];     /* one for each of folders */
    int folder_of[CONTROLLER_COUNT]; /* one of locks, or -1 */
    struct limits wanted;            /* the policy's, with no more CPUs than the caller has */
    struct limits applied;           /* written and read back */
};

/*
 * Makes the cgroups that the policy's limits need, and sets the level of each limit: enforced only if it was read back.
 * monitor is the process that will start PID 1. features->cpu_count is set already.
 */
void cgroup_make(struct cgroup *cgroup, struct instance *instance, pid_t monitor, struct features *features);
/* Fails if the plan counts on a limit that was not applied. */
bool cgroup_check(const struct cgroup *cgroup, const struct plan *plan, cordon_error **error);
bool cgroup_counts_cpu_time(const struct cgroup *cgroup);
bool cgroup_read_usage(const struct cgroup *cgroup, struct usage *usage);
/* Removes those that are empty, and unlocks all. The monitor removes the rest once PID 1 has ended. */
void cgroup_remove(struct cgroup *cgroup);
