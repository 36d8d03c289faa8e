/* Takes the rules that the owner adds to a running sandbox, and holds them against all that is open or waiting. */
#pragma once

#include "policy/policy.h"
#include "wire/frame.h"

/* Takes PROXY_RULE or PROXY_RULES_END. If it fails the proxy must end, since the old rules would stay. */
bool amend_handle_frame(struct frame *frame, struct network_policy *policy);
