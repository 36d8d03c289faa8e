/* Changes to the network of a running sandbox, as its owner asks for them. */
#pragma once

#include "base/arena.h"

enum network_action {
    NETWORK_ALLOW,
    NETWORK_DENY,
    NETWORK_SET_RULES,
    NETWORK_PUBLISH,
    NETWORK_ACTION_COUNT,
};

struct network_change {
    struct arena arena;
    enum network_action action;
    struct strings allow, deny; /* as they were typed */
    const char *ports;          /* [HOST_PORT:]PORT, or "" */

    /* The answer. */
    struct strings notes;
    uint16_t host_port;
};

/* A call of the handle. It takes the lock. */
bool long_lived_change_network(cordon_sandbox *handle, struct network_change *change, cordon_error **error);
