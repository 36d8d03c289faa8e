/* From cordon-wasm's verdict to an outcome, an error and the report's "wasm" member. */
#pragma once

#include "report/report.h"
#include "wasm/wasm.h"

/* Before the sandbox closes. */
void wasm_fetch_verdict(struct wasm *wasm, struct link *link);
/* plan is NULL if the module never ran. */
json_object *wasm_describe(const struct wasm *wasm, const struct plan *plan, bool *failed);
/* Refines the outcome of a cordon-wasm that exited with this wait status. */
void wasm_judge(const struct wasm *wasm, struct report *report, int status);
