/* Copies bytes both ways between two sockets, and reads from one only when the other has taken what came before. */
#pragma once

#include "base/buffer.h"
#include "proxy/meter.h"

#include <openssl/ssl.h>

struct side {
    int fd;
    SSL *tls;             /* NULL: bytes pass as they are */
    struct buffer unsent; /* bytes waiting to be written to this side */
    enum flow flow;       /* how its bytes are metered; FLOW_NONE if the HTTP server meters them */
    bool is_held;         /* its owner reads from it, not the relay */
    bool has_ended;       /* it sends no more */
    bool is_shut;         /* it has been told that no more comes, or can take no more */
    bool is_bulk;         /* its last read was large */
    bool read_needs_room; /* TLS must write before it can read */
};

/* Moves what it can from one to the other. False if `from` broke, so that its data may be cut short. */
bool relay_move(struct side *from, struct side *to);
/* The epoll events that side waits for. */
uint32_t relay_interest(const struct side *side, const struct side *other);
void side_close(struct side *side);
