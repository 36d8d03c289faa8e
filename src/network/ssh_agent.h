/* The way to the caller's SSH agent. The library only connects; cordon-proxy reads and filters what is said. */
#pragma once

#include "base/error.h"
#include "policy/policy.h"

/* Fails if --ssh-agent is set and no agent answers. */
bool ssh_agent_check(const struct policy *policy, cordon_error **error);
/* A connection that does not block, or -1. */
int ssh_agent_connect(const struct policy *policy, cordon_error **error);
