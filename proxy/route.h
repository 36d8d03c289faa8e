/* Finds the addresses at which an allowed destination may be reached. Nothing else in the proxy resolves a name. */
#pragma once

#include "policy/chain.h"
#include "proxy/events.h"

#include <netinet/in.h>
#include <sys/queue.h>

#define ROUTE_ADDRESS_LIMIT 8

struct route {
    /* Set by the caller. */
    struct destination destination;
    bool is_plain_http;
    void (*found)(void *context);
    void *context;

    /* The caller's proxy, whose addresses those below then are; or NULL. */
    const struct hop *hop;
    /* The addresses that passed the check; if there are none, an HTTP status and why. */
    struct address addresses[ROUTE_ADDRESS_LIMIT];
    size_t count;
    unsigned status;
    char explanation[EXPLANATION_SIZE];

    bool is_waiting;
    LIST_ENTRY(route) waiters;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

bool routes_start(const struct network_policy *given_policy);
/* True if the route is filled already. Otherwise found is called later, from the loop. Counts the event too. */
bool route_find(struct route *route);
/* Whether the rules, which may have changed since, allow each address that was found. */
bool route_is_allowed(const struct route *route, struct denial *denial);
void route_cancel(struct route *route);
/* What is connected to: the destination, or the proxy on the way there. */
const struct destination *route_peer(const struct route *route);

bool address_from_socket(const struct sockaddr *from, struct address *address);
socklen_t address_to_socket(const struct address *address, uint16_t port, union socket_address *out);
