/* Finds Wasmtime's C library in its Python package, by looking at the disk. No interpreter is run. */
#pragma once

#include "policy/policy.h"

struct wasm_library {
    const char *path; /* with links followed */
    const char *version;
    unsigned long major;
};

/* helper is the path of cordon-wasm. */
bool wasm_library_find(struct arena *arena, const struct policy *policy, const char *helper, struct wasm_library *found,
                       cordon_error **error);
