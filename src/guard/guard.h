/* Watches, on the host, for what a plan's mounts cannot ensure. Every function accepts a NULL guard. */
#pragma once

#include "guard/guard_setup.h"

struct guard;

/* Before the sandbox opens. *guard stays NULL when the plan has nothing to watch. */
bool guard_open(struct guard **guard, const struct guard_setup *setup, cordon_error **error);
/* Call guard_serve when this is readable; -1 is none. */
int guard_fd(const struct guard *guard);
/* False if the sandbox must be stopped at once. It is then left frozen, and every later call fails too. */
bool guard_serve(struct guard *guard, cordon_error **error);
/* The same at any time. It also looks at the files that can change with no event. */
bool guard_catch_up(struct guard *guard, cordon_error **error);
/* Around each command or file transfer. A failure in these makes guard_fd readable. */
void guard_begin_call(struct guard *guard);
void guard_end_call(struct guard *guard, bool may_have_left_processes);
/* Once nothing runs in the sandbox: looks a last time, deals with what it finds, and frees the guard. */
void guard_close(struct guard *guard);
