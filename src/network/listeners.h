/*
 * The sockets through which a sandbox reaches cordon-proxy, and the host a published port: the proxy's own port, the
 * DNS stub, and entrances, each of which stands for one destination. The manager makes them and reads from none.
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

struct entrances {
    struct arena *arena;
    const struct network_policy *policy;
    const struct log *log;
    struct link *link;
    struct held_sockets held;
    int poller; /* readable once any held socket is */
    unsigned name_count, count;
    bool has_run_out;
};

#define NO_ENTRANCES ((struct entrances){.poller = -1})

/* Opens all that must be there before the command starts. The first four members are set. */
bool entrances_open(struct entrances *entrances, cordon_error **error);
bool entrances_hand_over(struct entrances *entrances, int control, cordon_error **error);
/* Answers PROXY_WANTS_NAME or PROXY_WANTS_CONNECTION. After entrances_close, it only reads them. */
bool entrances_serve(struct entrances *entrances, struct frame *request, int control, cordon_error **error);
void entrances_close(struct entrances *entrances);
