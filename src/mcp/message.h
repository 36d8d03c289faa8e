/* What both ends of an MCP connection need: lines, JSON-RPC messages and the protocol's revisions. No I/O. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define MCP_LINE_LIMIT ((size_t)16 << 20)
#define MCP_DEPTH_LIMIT 200
#define MCP_META(name) "io.modelcontextprotocol/" name

enum mcp_code {
    MCP_PARSE_ERROR = -32700,
    MCP_INVALID_REQUEST = -32600,
    MCP_METHOD_NOT_FOUND = -32601,
    MCP_INVALID_PARAMS = -32602,
    MCP_INTERNAL_ERROR = -32603,
    MCP_UNSUPPORTED_REVISION = -32022,
};

struct mcp_revision {
    const char *name;
    bool is_stateless; /* named by each request, with no initialize */
    bool has_structured_content;
    bool has_batches;
};

/* Newest first. NULL past the last. */
const struct mcp_revision *mcp_revision_at(size_t index);
/* NULL if name is NULL or unknown. */
const struct mcp_revision *mcp_revision_named(const char *name);
/* The newest that starts with initialize. */
const struct mcp_revision *mcp_revision_with_handshake(void);

struct mcp_lines {
    struct buffer partial;
    bool is_skipping;
};

#define MCP_LINES_EMPTY ((struct mcp_lines){.partial = BUFFER_UP_TO(MCP_LINE_LIMIT)})

/* line is NULL for one that is too long, whose rest is skipped. Blank lines are left out. */
typedef void mcp_line_callback(void *context, const char *line, size_t length);

void mcp_lines_feed(struct mcp_lines *lines, const char *bytes, size_t length, mcp_line_callback *callback,
                    void *context);
/* NULL unless the line is one JSON value, in UTF-8. */
json_object *mcp_parse(const char *line, size_t length);

/* A view into a parsed value. */
struct mcp_message {
    enum {
        MCP_MALFORMED,
        MCP_REQUEST,
        MCP_NOTIFICATION,
        MCP_RESPONSE
    } kind;
    const char *fault; /* what is malformed */
    json_object *id;   /* NULL unless it is a string or an integer */
    const char *method;
    json_object *params;
};

struct mcp_message mcp_classify(json_object *value);
/* Whether it can be a request's id or a progress token. */
bool mcp_is_identifier(json_object *value);
/* A string member that holds no NUL, or NULL. */
const char *mcp_get_name(json_object *object, const char *key);

/* These follow json.h's writers. A response still lacks its result, and a notification its params. */
json_object *mcp_new_response(bool *failed, json_object *id);
json_object *mcp_new_error(bool *failed, json_object *id, enum mcp_code code, const char *message);
json_object *mcp_new_notification(bool *failed, const char *method);
/* cordon's name and version, as clientInfo or serverInfo. */
void mcp_put_identity(bool *failed, json_object *parent, const char *key);
