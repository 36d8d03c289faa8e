/* The keys with which other MCP clients restrict servers and tools. Each is honoured or refused. */
#pragma once

#include "base/json.h"
#include "mcp/endpoint.h"

/* Reads what a servers file says of endpoint->name, at its top level and in that server's entry. */
bool mcp_restrictions_read(struct arena *arena, json_object *document, json_object *entry,
                           struct mcp_endpoint *endpoint, bool *is_disabled, cordon_error **error);
bool mcp_tool_is_allowed(struct arena *arena, const struct mcp_endpoint *endpoint, const char *tool);
