/* What the tools share. */
#pragma once

#include "mcp/tool.h"

/* Ends every piece of advice: the model cannot change the policy, but its user can. */
#define ASK_USER "ask your user to restart 'cordon mcp' with"
#define ASK_FOR_FLAG "cordon: no tool call can change this; if the task needs it, " ASK_USER " the flag named above\n"
#define PAGE_LIMIT ((size_t)64 << 10)
/* A year, which keeps any number that a call gives within the clock's range. */
#define LONGEST_SECONDS 31536000.0

#define COMMAND_WORDS "A line for bash, or for /bin/sh if the sandbox has no bash."
#define CWD_WORDS "The folder to run in, absolute or relative to where commands start."
#define STDIN_WORDS "The command's standard input, which is otherwise empty."

#define JOB_LIMIT 32

/* A background command. */
struct job {
    int64_t id; /* unlike the process's, it is not used again in the next sandbox */
    uint64_t process;
    char title[120];
    cordon_cursor cursor;
    bool has_told_end;
};

struct jobs {
    pthread_mutex_t lock;       /* taken before the sandbox's */
    struct job list[JOB_LIMIT]; /* oldest first */
    size_t count;
    int64_t last_id;
    unsigned deaths; /* the service's, when these started */
};

struct service {
    /* Fixed before the first call, so threads read it without the lock. */
    struct arena arena;
    const cordon_config *config;
    struct sandbox_pool *pool; /* or NULL, without --pool */
    cordon_code *code;         /* or NULL, without downstream servers */
    const char *code_facts;    /* their names and the time limit, in words for a model */
    json_object *plan;         /* as cordon_explain gives it */
    const char *workspace;     /* inside, or NULL */
    const char *stage;         /* or NULL */
    bool is_workspace_writable;
    bool has_network;
    double timeout; /* the policy's, in seconds; 0 for none */

    struct jobs jobs;

    pthread_mutex_t lock; /* over all below */
    pthread_cond_t changed;
    cordon_sandbox *sandbox; /* NULL after it has died, until the next call. It does not change while it has users */
    size_t users;
    unsigned deaths;
    struct buffer end_text; /* why the last sandbox died and what was lost, for the model */
    bool is_end_unreported;
    cordon_error *lost_work; /* the first failed download of a sandbox that died */
    unsigned opens;          /* attempts since first_open_at */
    int64_t first_open_at;
};

/* instructions.c: reads the plan into the service, and returns what the sandbox allows, in words for a model. */
const char *service_describe_policy(struct service *service);
/* code_tools.c: starts the servers of this file, after service_describe_policy. */
bool service_add_servers(struct service *service, const char *path, cordon_error **error);
/* lifetime.c: keeps service->sandbox for this call, until service_end_call. False once the call has been failed. */
bool service_begin_call(struct service *service, struct mcp_call *call);
/* If the call failed and the sandbox has died, adds the cause and what was lost to its result. */
void service_end_call(struct service *service, struct mcp_call *call);
/* After the last call. False if the sandbox had died unnoticed, or if any changes did not reach the workspace. */
bool service_shut_down(struct service *service, cordon_error **error);
/* run_tool.c: the request for a call's command, cwd and stdin. NULL once the call has been failed. */
cordon_request *call_new_request(struct mcp_call *call);
/* service.c */
void call_fail_with(struct mcp_call *call, const cordon_error *error);

extern const struct mcp_tool run_tool, read_tool, write_tool, diff_tool, search_tool, execute_tool;
extern const struct mcp_tool start_tool, output_tool, kill_tool;
