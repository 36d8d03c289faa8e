/* The text of a servers file, as cordon and other MCP clients write it. */
#pragma once

#include "mcp/endpoint.h"

struct mcp_config_place {
    const char *path;      /* of the file; a normal path */
    const char *workspace; /* the sandbox's, or the current folder when there is no sandbox */
};

/* argv[0] is left as it was written. */
bool mcp_endpoints_parse(struct arena *arena, const struct caller *caller, const char *text,
                         const struct mcp_config_place *place, struct mcp_endpoints *endpoints, cordon_error **error);
