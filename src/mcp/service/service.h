/* What the tools share. It is fixed before the first call, so threads read it freely. */
#pragma once

#include "mcp/tool.h"

/* Ends every piece of advice: the model cannot change the policy, but its user can. */
#define ASK_USER "ask your user to restart 'cordon mcp' with"

struct service {
    struct arena arena;
    const cordon_config *config;
    cordon_sandbox *sandbox;
    cordon_code *code;      /* or NULL, without downstream servers */
    const char *code_facts; /* their names and the time limit, in words for a model */
    json_object *plan;      /* as cordon_explain gives it */
    const char *workspace;  /* inside, or NULL */
    const char *stage;      /* or NULL */
    bool is_workspace_writable;
    bool has_network;
    double timeout; /* the policy's, in seconds; 0 for none */
};

/* briefing.c: reads the plan into the service, and returns what the sandbox allows, in words for a model. */
const char *service_brief(struct service *service);
/* code_tools.c: starts the servers of this file, after service_brief. */
bool service_add_servers(struct service *service, const char *path, cordon_error **error);
/* service.c */
void call_fail_with(struct mcp_call *call, const cordon_error *error);

extern const struct mcp_tool run_tool, read_tool, write_tool, diff_tool, search_tool, execute_tool;
