/* Asks the caller's proxy for a tunnel, on a socket that has just connected to it. */
#pragma once

#include "base/buffer.h"
#include "proxy/route.h"

enum connect_state {
    CONNECT_WAITING,
    CONNECT_OPEN,
    CONNECT_FAILED, /* the route has a status and an explanation */
};

bool connect_send_request(int fd, const struct route *route);
/* Gathers the answer in head. Reads nothing past it, since what follows is the server's. */
enum connect_state connect_read_reply(int fd, struct buffer *head, struct route *route);
/* Says in route->explanation what a status from the caller's proxy means, and returns the status for the client. */
unsigned connect_explain(struct route *route, long status);
