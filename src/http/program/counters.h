/* What the metrics report beyond the sandboxes themselves. */
#pragma once

#include <stdint.h>

#define STATUS_LIMIT 600

struct counters {
    uint64_t clients; /* the connections that count against --max-connections */
    uint64_t replies[STATUS_LIMIT];
};

extern struct counters counters;
