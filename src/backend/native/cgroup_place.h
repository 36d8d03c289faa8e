/* Finds where this caller may make cgroups without escaping the limits that were put on it. */
#pragma once

#include "backend/backend.h"

#define CGROUP_TOP "/sys/fs/cgroup"

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_CPUACCT, /* part of every cgroup in version 2 */
    CONTROLLER_COUNT,
};

struct cgroup_place {
    unsigned version;
    const char *parents[CONTROLLER_COUNT]; /* NULL where there is none; all the same in version 2 */
    const char *memberships;               /* the text of the caller's /proc/self/cgroup */
    bool may_ask_systemd;                  /* there is none, but systemd might delegate one */
};

const char *controller_name(enum controller controller);
/* Changes nothing. */
struct cgroup_place cgroup_place_find(struct arena *arena);
/* The caller's own cgroup with this controller, or in version 2 with "". NULL if there is none. */
const char *cgroup_place_of_caller(struct arena *arena, const struct cgroup_place *place, const char *controller);
/* Has systemd put the monitor in a delegated scope, which is removed when the monitor ends. */
bool cgroup_place_from_systemd(struct cgroup_place *place, struct instance *instance, pid_t monitor,
                               cordon_error **error);
