/* A servers file names programs that run on the host, so the sandbox's commands must not be able to change it. */
#pragma once

#include "mcp/endpoint.h"
#include "policy/policy.h"

/* policy is that sandbox's, or NULL when there is none. Each argv[0] comes back as an absolute path. */
bool servers_file_read(struct arena *arena, const struct caller *caller, const char *path, const struct policy *policy,
                       struct mcp_endpoints *endpoints, cordon_error **error);
