/* What a file of the protocol declares. router.c lists the tables, and checks who asks before it calls a handler. */
#pragma once

#include "http/program/request.h"

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999

enum route_access {
    ACCESS_KEY,     /* an API key */
    ACCESS_OWNER,   /* an API key that owns the guest named by the first '*'; else 404. It may be paused */
    ACCESS_TOKEN,   /* a running guest's token, or its owner's key; a guest that is gone gives 502 */
    ACCESS_HANDLER, /* the handler checks, as for a signed URL. guest is set only if a token or key would do */
};

enum route_body {
    BODY_JSON,     /* whole, in request->json; an empty body is {} */
    BODY_WHOLE,    /* up to WHOLE_BODY_LIMIT */
    BODY_STREAMED, /* up to --max-body. The handler is called before any of it has come, and sets on_body */
};

struct http_route {
    uint16_t port; /* 0 for the control plane */
    const char *method;
    const char *path; /* '*' is one segment. NULL ends a table */
    enum route_access access;
    enum route_body body;
    void (*handle)(struct http_request *request);
};
