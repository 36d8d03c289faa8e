/* Carries bytes between two sockets, which stay the caller's. A side that is not read slows the other. */
#pragma once

#include "base/buffer.h"
#include "http/program/events.h"

struct tunnel_end {
    struct fd_watch watch;
    struct buffer pending; /* from the other end, for this one */
    void *tls;
};

/* The first four members are set, the rest zeroed, and it must not move. */
struct tunnel {
    void (*on_end)(void *context); /* one side has closed or failed; the tunnel is closed by then */
    void *context;
    void *tls;       /* the second socket's GnuTLS session, or NULL */
    bool is_one_way; /* nothing is read from the second socket */
    struct tunnel_end ends[2];
};

/* These bytes have already been read from the first socket. */
bool tunnel_open(struct tunnel *tunnel, int first, int second, const char *bytes, size_t length);
/* Harmless on one that is not open. */
void tunnel_close(struct tunnel *tunnel);
