/* PID 1 of a pod. */
#pragma once

#include "init/init.h"

/*
 * Waits for the relay, builds the network wall, and sets init->link. patience is how many seconds the caller may stay
 * away or silent, or NULL for POD_PATIENCE.
 */
bool pod_enter(struct init *init, const char *patience, cordon_error **error);
