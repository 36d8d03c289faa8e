/* A tool, and one call of it. One table of parameters gives both the schema and the check of the arguments. */
#pragma once

#include "mcp/message.h"

#include <pthread.h>

#define MCP_PARAMETER_LIMIT 8
#define MCP_STATUS_SIZE 200

enum mcp_type {
    MCP_NAME,    /* a string that is not empty and holds no NUL */
    MCP_TEXT,    /* any string */
    MCP_SECONDS, /* a millisecond or more */
    MCP_WAIT,    /* seconds from 0 */
    MCP_COUNT,   /* an integer from 1 */
    MCP_SWITCH,
};

struct mcp_parameter {
    const char *name;
    enum mcp_type type;
    bool is_required;
    const char *description;
};

struct mcp_call;

struct mcp_tool {
    const char *name;
    const char *description;
    struct mcp_parameter parameters[MCP_PARAMETER_LIMIT];
    bool is_read_only;
    bool uses_network;
    /* Runs on a thread of its own, with arguments that have been checked. */
    void (*run)(void *context, struct mcp_call *call);
    void *context;
};

struct mcp_call {
    /* The tool's, while it runs. */
    json_object *arguments;
    struct buffer text;
    json_object *attachment; /* a content block that follows the text, or NULL */
    json_object *structured; /* or NULL */
    bool is_error;

    /* Shared, under the lock. */
    pthread_mutex_t lock;
    bool is_cancelled;
    void (*on_cancel)(void *subject);
    void *subject;
    char status[MCP_STATUS_SIZE];

    /* The server's. */
    const struct mcp_tool *tool;
    const struct mcp_revision *revision;
    json_object *id, *progress_token;
    struct mcp_batch *batch;
    bool is_started;
    int64_t progress;
};

/* Adds the tool's entry to the array of tools/list. */
void mcp_tool_describe(bool *failed, json_object *list, const struct mcp_tool *tool);
/* False once the call has been failed with the reason. */
bool mcp_call_check(struct mcp_call *call);
/* Makes the result an error, and adds to its text. */
void mcp_call_fail(struct mcp_call *call, const char *format, ...) PRINTF_LIKE(2);
/* Says how to interrupt the work, which happens at once if it is cancelled already. NULL withdraws that. */
void mcp_call_on_cancel(struct mcp_call *call, void (*on_cancel)(void *subject), void *subject);
void mcp_call_cancel(struct mcp_call *call);
/* The message of the next progress notification. It is cut to fit. */
void mcp_call_set_status(struct mcp_call *call, const char *bytes, size_t length);
