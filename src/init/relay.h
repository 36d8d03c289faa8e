/*
 * A pod's stdout goes to the node's log, so its link runs on the streams of an exec instead. The relay is that exec's
 * process. It hands its streams to PID 1 and carries nothing itself, so stopping it holds nothing up. It must stay
 * alive, though, since a runtime closes the streams of an exec that has ended.
 */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The relay's side. It returns only after a failure. */
void relay_run(cordon_error **error);
/* PID 1's side: waits for one relay, and makes its streams stdin and stdout. No other is taken afterwards. */
bool relay_accept(int64_t deadline, cordon_error **error);
/* The relay, which is none of the command's processes; or 0 outside a pod. */
pid_t relay_pid(void);
