/* A run whose command is a WebAssembly module: what it needs from the host, and the command line of cordon-wasm. */
#pragma once

#include "backend/link.h"
#include "plan/plan.h"
#include "wasm/library.h"
#include "wire/wasm_messages.h"

struct wasm {
    const char *name;   /* the module as the caller wrote it */
    const char *module; /* inside */
    struct wasm_facts facts;
    struct wasm_library library;
    uint64_t fuel;
    struct strings argv, env; /* of cordon-wasm */
    struct wasm_verdict verdict;
};

/* Refuses what a module cannot be given, and turns off the policy's network and caches. name is NULL for a plan alone.
 */
struct wasm *wasm_prepare(struct arena *arena, struct policy *policy, const cordon_config *config, const char *name,
                          uint64_t fuel, cordon_error **error);
/* Puts cordon-wasm in the place of the command. */
bool wasm_shape_spawn(struct wasm *wasm, struct arena *arena, const struct plan *plan, struct spawn *spawn,
                      cordon_error **error);
