/* What an engine can do. Asking is slow, so the answer is cached until the engine changes. */
#pragma once

#include "engine/engine.h"

struct traits {
    bool limits_memory, limits_cpus, shares_cpus, limits_pids;
    bool is_rootless, is_podman;
    bool has_unified_cgroups;
    unsigned cpu_count;
};

bool traits_learn(struct engine *engine, struct traits *traits, cordon_error **error);
/* Drops the cache after a failed start, since the engine may have changed. */
void traits_forget(const struct engine *engine);
