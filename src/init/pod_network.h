/* The network wall of a pod, which has the cluster's network whatever a NetworkPolicy says. */
#pragma once

#include "init/init.h"

/*
 * Call it as PID 1, before any thread starts. It enters a network namespace of its own where the pod allows that.
 * Elsewhere it leaves the wall to the seccomp filter, and MESSAGE_CONFINE is refused if that cannot be built.
 */
bool pod_network_enter(struct init *init, cordon_error **error);
/* Tries the wall as a command would, once the filter is installed and the capabilities are gone. True outside a pod. */
bool pod_network_check(struct init *init, cordon_error **error);
