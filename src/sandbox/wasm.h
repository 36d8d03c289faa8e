/* A run whose command is a WebAssembly module: what it adds to the policy, the plan, the verdict and the report. */
#pragma once

#include "base/json.h"
#include "wasm/library.h"
#include "wire/wasm_messages.h"

struct sandbox;
struct run;
struct spawn;

struct preopen {
    const char *path; /* inside, or "." */
    bool writable;
};

struct preopens LIST_OF(struct preopen);

struct wasm {
    const char *name;   /* the module as the caller wrote it */
    const char *module; /* inside */
    const char *source; /* on the host, unless the workspace shows it */
    const char *helper;
    struct wasm_library library;
    uint64_t fuel;
    struct preopens preopens;
    struct strings argv, env; /* of cordon-wasm */
    struct wasm_verdict verdict;
};

/* After sandbox_prepare: refuses what a module cannot be given, and sets box->wasm. name is NULL for a plan alone. */
bool wasm_prepare(struct sandbox *sandbox, const cordon_config *config, const char *name, uint64_t fuel,
                  cordon_error **error);
bool wasm_shape_plan(struct sandbox *sandbox, cordon_error **error);
/* Puts cordon-wasm in the place of the command. */
bool wasm_shape_spawn(struct sandbox *sandbox, struct spawn *spawn, cordon_error **error);

/* While the sandbox still stands. */
void wasm_fetch_verdict(struct run *run);
/* Refines the outcome of a helper that exited. */
void wasm_judge(struct run *run);
/* wasm may be NULL. */
void wasm_report(const struct wasm *wasm, bool *failed, json_object *report);
