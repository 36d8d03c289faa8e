/* The operator's flags. They are the ceiling: a request can narrow them, and never widen them. */
#pragma once

#include "base/log.h"
#include "policy/policy.h"

#include <netinet/in.h>

struct operator_template {
    const char *name, *image;
};

struct server_settings {
    struct arena arena;
    cordon_config *config;     /* the policy's options, with the log; each sandbox starts from a copy */
    struct sandbox_pool *pool; /* NULL without --pool */
    struct policy policy;      /* what they resolve to, without a workspace */
    const struct log *log;     /* for the operator; safe from any thread */
    const char *state;         /* the server's own folder, which it has locked */

    struct sockaddr_storage address;
    const char *host; /* the address as a URL has it */
    bool is_loopback;
    uint16_t port;      /* the one that it listens on */
    const char *domain; /* with the port, unless that is the scheme's own */
    const char *name;   /* of its state */
    const char *key_file;
    const char *tls_certificate, *tls_key; /* paths, or NULL */
    bool allow_plain_http, has_public_ports;
    struct LIST_OF(struct operator_template) templates;
    struct strings images; /* --allow-image: globs for the images that a template may be built from */

    uint64_t max_sandboxes, max_memory, max_connections, max_body, max_buffered, max_stored;
    int64_t max_life;
};

/* Fixed once the server listens. */
extern struct server_settings settings;

/* option is "NAME=VALUE", or a switch's "NAME". */
bool settings_apply(const char *option, cordon_error **error);
/* After the last option: fills in the defaults, and refuses what does not fit together. */
bool settings_settle(cordon_error **error);
/* Once the policy is resolved: makes the server's folder, and keeps other servers out of it. */
bool settings_lock_state(cordon_error **error);
