/* A downstream MCP server, as a servers file describes it. */
#pragma once

#include "base/caller.h"

#define MCP_ENDPOINT_LIMIT 64

struct mcp_tool_list {
    struct strings patterns;
    bool is_allowlist;
};

struct mcp_tool_lists LIST_OF(struct mcp_tool_list);

struct mcp_endpoint {
    const char *name;

    struct strings argv; /* empty when there is a url */
    struct strings env;  /* "NAME=VALUE": the whole environment */
    const char *folder;  /* where it starts; a normal path */
    bool names_folder;
    const char *env_file; /* where part of env came from, or NULL */

    const char *url;
    struct strings headers; /* "Name: value" */

    struct mcp_tool_lists tool_lists; /* a tool must pass every one */

    struct strings secrets; /* text that no worker may see in an error */
    int64_t timeout, start_timeout;
    unsigned failure_limit; /* in a row, which open the circuit; 0 for no breaker */
    int64_t recovery_time;

    const char *group; /* or NULL */
    bool is_strict;
};

struct mcp_endpoints LIST_OF(struct mcp_endpoint);

/* redact.c: the text without the endpoint's secrets, bearer tokens, URLs and paths. */
const char *mcp_redact(struct arena *arena, const struct mcp_endpoint *endpoint, const char *text);
