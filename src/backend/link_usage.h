/* What the processes of a sandbox use now, as cordon-init sees them. */
#pragma once

#include "backend/link.h"

struct live_usage {
    uint64_t helper; /* the pid inside of the exec helper above them, or 0 for the whole sandbox */
    uint64_t memory, processes;
    int64_t cpu_time;
};

struct live_usages LIST_OF(struct live_usage);

/* The first is the whole sandbox's. */
bool link_read_usage(struct link *link, struct arena *arena, struct live_usages *usages, cordon_error **error);
