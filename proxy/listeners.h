/* Listeners for clients that do not speak to a proxy. The manager names each listener's one destination. */
#pragma once

#include "policy/policy.h"
#include "wire/frame.h"

/* Takes a frame about the stub, a listener or a published port. False if it is none of these, or malformed. */
bool listeners_handle_frame(struct frame *frame, const struct network_policy *policy);
/* Before each iteration of the loop. */
void listeners_update_watch(bool has_room);
/* In each sweep. */
void listeners_expire(int64_t now);
