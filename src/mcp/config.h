/* The text of a servers file, as cordon and other MCP clients write it. */
#pragma once

#include "mcp/endpoint.h"

/* Reads the text of a servers file that lies in folder. argv[0] is left as it was written. */
bool mcp_endpoints_parse(struct arena *arena, const struct caller *caller, const char *text, const char *folder,
                         struct mcp_endpoints *endpoints, cordon_error **error);
