/* How a client's messages reach one server. All but open and close may be called from many threads at once. */
#pragma once

#include "base/clock.h"
#include "mcp/endpoint.h"
#include "mcp/message.h"

#include <pthread.h>

/* A resource of 64 MiB in base64, and its envelope. */
#define MCP_ANSWER_LIMIT ((size_t)96 << 20)
#define MCP_ABANDON_CHECK (50 * MILLISECOND)

enum mcp_outcome {
    MCP_ANSWERED,
    MCP_ABANDONED,
    MCP_TIMED_OUT,
    MCP_DEAD,         /* not reached, or gone before it answered */
    MCP_SESSION_LOST, /* the request was not acted on */
    MCP_REFUSED,      /* by HTTP status */
    MCP_THROTTLED,
    MCP_BROKEN, /* an internal error of the server, or a malformed response */
    MCP_CIRCUIT_OPEN,
    MCP_NO_MEMORY,
};

/* One message and its outcome. */
struct mcp_exchange {
    int64_t deadline;
    bool (*is_abandoned)(const void *context); /* or NULL */
    const void *context;
    json_object *schema; /* of the tool that is called, or NULL; only read */

    const struct mcp_revision *revision; /* NULL before one is agreed */
    json_object *message;
    int64_t id; /* 0 when no answer is due */

    enum mcp_outcome outcome;
    json_object *response; /* the caller's to release */
    char cause[256];       /* in cordon's own words, so it holds no secret */
};

struct mcp_transport {
    void *(*open)(const struct mcp_endpoint *endpoint, cordon_error **error);
    void (*exchange)(void *link, struct mcp_exchange *exchange);
    bool (*is_alive)(void *link);
    /* stderr_tail, unless NULL, gets the end of the server's stderr. */
    void (*close)(void *link, const struct mcp_revision *revision, struct buffer *stderr_tail);
};

extern const struct mcp_transport mcp_stdio_transport, mcp_http_transport;

/* transport.c */
void mcp_exchange_fail(struct mcp_exchange *exchange, enum mcp_outcome outcome, const char *format, ...) PRINTF_LIKE(3);
/* False, with the outcome set, once the time is up or nobody wants the answer. */
bool mcp_exchange_may_wait(struct mcp_exchange *exchange);
/* Waits a little, on a condition that has the default clock. */
void mcp_exchange_wait(const struct mcp_exchange *exchange, pthread_cond_t *changed, pthread_mutex_t *lock);
/* The reply to a server's own request: this client offers nothing but ping. NULL if memory has run out. */
json_object *mcp_reply_to(const struct mcp_message *request);
