/* The module's linear memories. Wasmtime's own limiter would cap each apart, and not tell when it had refused. */
#pragma once

#include "wasm/program/wasmtime.h"

struct allowance {
    const struct wasmtime *api;
    uint64_t limit; /* for all memories together; 0 is none */
    uint64_t used;
    bool has_refused;
};

struct memory_creator memory_creator_for(struct allowance *allowance, uint64_t major);
