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

struct stub_name {
    const char *name, *address;
    struct LIST_OF(uint16_t) ports; /* that have a listener */
};

struct listeners {
    struct arena *arena;
    struct network_policy *policy; /* the host ports that are picked go into it */
    const struct log *log;
    struct link *link;
    const struct policy *whole_policy;
    struct held_sockets held;
    struct strings services;                /* the HOST:PORT of each of the host's that has been opened */
    struct LIST_OF(struct stub_name) names; /* that the stub has given an address */
    int poller;                             /* readable once any held socket is */
    unsigned count;
    bool has_run_out, has_lost_ssh_agent;
};

#define NO_LISTENERS ((struct listeners){.poller = -1})

/* Opens all that must be there before the command starts. The first five members are set, and
 * link_ask_for_proxy has been called. */
bool listeners_open(struct listeners *listeners, cordon_error **error);
bool listeners_hand_over(struct listeners *listeners, int control, cordon_error **error);
/* Answers PROXY_WANTS_NAME, _CONNECTION or _SSH_AGENT. After listeners_close, it only reads them. */
bool listeners_serve(struct listeners *listeners, struct frame *request, int control, cordon_error **error);
/* Whether there would be room for the listeners of these rules. */
bool listeners_check_rules(const struct network_policy *policy, cordon_error **error);
/* After the rules have changed: opens what they add, for the host's services and the names already looked up. */
bool listeners_follow_rules(struct listeners *listeners, int control, cordon_error **error);
/* A listener on the host, or -1. It sets a host port of 0 to the one picked. option goes before the hint's ports. */
int listeners_bind(struct published_port *port, const char *option, cordon_error **error);
bool listeners_has_room_to_publish(const struct listeners *listeners, cordon_error **error);
bool listeners_publish(struct listeners *listeners, int fd, uint16_t port, int control, cordon_error **error);
void listeners_close(struct listeners *listeners);
