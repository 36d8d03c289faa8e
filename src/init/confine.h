/* The walls that cordon-init puts on itself, whatever the backend. Every command inherits them. */
#pragma once

#include "init/init.h"

/* Checks that this is PID 1, and opens what it cannot open once it is confined. */
bool confine_become_pid_1(struct init *init, cordon_error **error);
/* Commands inherit the highest score, so that the kernel kills them before cordon-init when memory runs out. */
void confine_set_oom_score(const struct init *init, const char *score);
/* Answers MESSAGE_CONFINE: no tracing or dumping, no new privileges, Landlock, then seccomp. */
void confine_self(struct init *init, struct frame *request);
