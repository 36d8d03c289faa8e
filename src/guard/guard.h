/* Watches, on the host, for what a plan's mounts cannot ensure. Every function accepts a NULL guard. */
#pragma once

#include "base/log.h"
#include "plan/plan.h"

struct guard;

/* Before the sandbox opens. *guard stays NULL when the plan has nothing to watch. watcher.h explains is_shared. */
bool guard_open(struct guard **guard, const struct plan *plan, const struct log *log, bool is_shared, cordon_error **error);
/* Call guard_serve when this is readable; -1 is none. */
int guard_fd(const struct guard *guard);
/* False if a protection is lost, so that the sandbox must be stopped at once. */
bool guard_serve(struct guard *guard, cordon_error **error);
/* Once nothing runs in the sandbox: looks a last time, undoes what was planted, logs it, and frees the guard. */
void guard_close(struct guard *guard);
