/* Counts what passes between the sandbox and servers, and closes the network for good when a cap would be passed. */
#pragma once

#include "policy/match.h"
#include "wire/proxy_messages.h"

void meter_start(const struct network_policy *policy);
/* Has the totals sent even if they stay the same, because the manager counts each report as activity. */
void meter_note_activity(void);
/* Call before passing bytes on. False: they must be dropped, and their connection broken. FLOW_NONE always passes. */
bool meter_take(enum flow flow, size_t length);
/* Why meter_take refuses. */
const struct denial *meter_denial(void);
/* Sends the totals if there was activity since the last call. Only the last call waits for room in the socket. */
void meter_flush(int socket, bool is_last);
