/* One package manager's query, run in an empty sandbox until it is clear which hosts it needs. */
#pragma once

#include "policy/match.h"

struct query {
    struct arena *arena;
    const cordon_config *config;
    const char *workspace; /* an empty folder */
    const char *program, *line;
    cordon_manager *manager;
    struct mirrors mirrors;
    const char *system_settings; /* may name more hosts */

    struct strings hosts;  /* rules for what it reached */
    struct strings grants; /* ADDRESS:PORT, for those among them that are not public */
    bool is_missing;       /* the program was only a version manager's shim */
};

bool query_run(struct query *query, cordon_error **error);
/* Whether setup may open this address for the query. is_configured: the user's own settings name the host. */
bool query_may_grant(const struct destination *host, const struct address *address, bool is_configured);
/* The rule that allows a host and port of a report, or NULL if they are malformed. */
const char *query_rule(struct arena *arena, const char *host, int64_t port, struct destination *destination);
