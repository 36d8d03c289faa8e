/*
 * The sockets through which a sandbox reaches cordon-proxy, and the host a published port: the proxy's own port, the
 * DNS stub, and direct listeners, each of which stands for one destination. The library makes them and reads from none.
 */
#pragma once

#include "backend/link.h"
#include "base/log.h"
#include "wire/frame.h"

/* One that waits for the proxy to start. */
struct held_socket {
    int fd;
    uint16_t message;
    const char *authority; /* HOST:PORT, or NULL if the message has none */
};

struct held_sockets LIST_OF(struct held_socket);

struct listeners {
    struct arena *arena;
    const struct network_policy *policy;
    const struct log *log;
    struct link *link;
    struct held_sockets held;
    int poller; /* readable once any held socket is */
    unsigned name_count, count;
    bool has_run_out;
};

#define NO_LISTENERS ((struct listeners){.poller = -1})

/* Opens all that must be there before the command starts. The first four members are set. */
bool listeners_open(struct listeners *listeners, cordon_error **error);
bool listeners_hand_over(struct listeners *listeners, int control, cordon_error **error);
/* Answers PROXY_WANTS_NAME or PROXY_WANTS_CONNECTION. After listeners_close, it only reads them. */
bool listeners_serve(struct listeners *listeners, struct frame *request, int control, cordon_error **error);
void listeners_close(struct listeners *listeners);
