/* What a WebAssembly module's verdict adds to the outcome and the report. */
#pragma once

#include "base/json.h"
#include "wasm/wasm.h"

struct run;

/* While the sandbox still stands. */
void wasm_fetch_verdict(struct run *run);
/* Refines the outcome of a helper that exited. */
void wasm_judge(struct run *run);
/* wasm may be NULL. */
void wasm_report(const struct wasm *wasm, const struct plan *plan, bool *failed, json_object *report);
