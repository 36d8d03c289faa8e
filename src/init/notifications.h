/* PID 1 answers the calls that the seccomp filter stops, and notes each refusal for the command that met it. */
#pragma once

#include "init/init.h"

/* Call it when the filter's listener is readable. */
void notifications_answer(struct init *init);
/* The record of the exec helper in that slot, in memory that a later fork shares with PID 1; or NULL. */
struct refusals *notifications_share(struct init *init, size_t slot);
