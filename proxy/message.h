/* HTTP messages as plain data, and what a proxy must check and drop in them. Pure. */
#pragma once

#include "policy/match.h"

struct header {
    const char *name;
    const char *value;
};

struct headers LIST_OF(struct header);

#define LENGTH_UNKNOWN (-1)

/* Where a connection leads, if it came through CONNECT. */
struct origin {
    bool is_fixed;
    bool is_secure;
    struct destination destination;
};

struct request {
    const char *method;
    const char *target; /* as it was sent; after request_interpret, only the path and the query */
    struct headers headers;

    /* Filled by request_interpret. */
    struct destination destination;
    bool is_secure;
    bool names_other_host; /* its Host differs from the one that CONNECT named */
    bool has_body;
    bool expects_continue;
    bool wants_websocket; /* any other upgrade is dropped */
    int64_t length;
};

/* The value of the first header of this name, or NULL. */
const char *headers_get(const struct headers *headers, const char *name);
/* Whether the Upgrade header names WebSocket. */
bool headers_name_websocket(const struct headers *headers);
void headers_remove(struct headers *headers, const char *name);
/* Replaces every header of this name. */
void headers_set(struct arena *arena, struct headers *headers, const char *name, const char *value);
/* With white space around the value dropped. */
void headers_add(struct arena *arena, struct headers *headers, const char *name, size_t name_length, const char *value,
                 size_t value_length);
/* These return what is wrong, or NULL. */
const char *headers_check(const struct headers *headers);
const char *headers_framing(const struct headers *headers, int64_t *length, bool *is_chunked);
/* Removes those that concern one connection only, and those that frame the body. */
void headers_drop_hop(struct arena *arena, struct headers *headers);

/* Checks a request and readies it for the next hop. Returns what is wrong, or NULL. */
const char *request_interpret(struct arena *arena, struct request *request, const struct origin *origin);
