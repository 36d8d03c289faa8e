/* The sandbox's side of cordon-proxy: starts it when needed, hands it secrets and listeners, and tallies its events. */
#pragma once

#include "backend/backend.h"
#include "network/listeners.h"
#include "policy/amendments.h"
#include "report/audit.h"
#include "report/traffic.h"

struct network;

/* The rules in force. */
struct rule_set {
    struct arena arena; /* of the amendments */
    struct amendments amendments;
    struct network_policy policy; /* with the amendments, and every port that is published now */
};

static inline void rule_set_free(struct rule_set *set)
{
    arena_free(&set->arena);
}

#define auto_rule_set __attribute__((cleanup(rule_set_free)))

/* Before a backend is touched: fails if a secret has no value or a CA file cannot be read. */
bool network_check(const struct policy *policy, cordon_error **error);
/* For a plan with a proxy. One that intercepts starts now, beside the sandbox; any other on the first connection. */
struct network *network_open(const struct plan *plan, const struct log *log, struct audit *audit,
                             struct traffic *traffic, int cancel_fd, cordon_error **error);
/* Takes the listeners from the sandbox, and gives it the CA if the plan intercepts. */
bool network_attach(struct network *network, struct link *link, cordon_error **error);

/* For a running sandbox. These may change network_fd. A failure that is put in fatal must end the sandbox. */
const struct rule_set *network_rules(const struct network *network);
/* Takes the set over, and returns once the proxy has closed what it denies. */
bool network_set_rules(struct network *network, struct rule_set *set, cordon_error **fatal);
/* Has the proxy make a CA, and gives that to the sandbox. */
bool network_start_intercepting(struct network *network, cordon_error **fatal, cordon_error **error);
/* fd, from listeners_bind, stays the caller's. */
bool network_publish(struct network *network, int fd, struct published_port port, cordon_error **fatal,
                     cordon_error **error);

/* The rest accept NULL, for a plan without a proxy. */

bool network_intercepts(const struct network *network);
/* Copies the rules in force and the published ports into a report's tally. */
void network_describe(const struct network *network, struct traffic *traffic);

/* Call network_serve when this is readable. It may change between calls; -1 is none. */
int network_fd(const struct network *network);
/* False if the proxy could not start or has died, which ends the run. */
bool network_serve(struct network *network, cordon_error **error);
/* Takes in all that the proxy has seen so far, and starts the limits on recorded events afresh. */
bool network_catch_up(struct network *network, cordon_error **error);
/* Once nothing runs: takes the last events, and ends the proxy. */
void network_finish(struct network *network);
/* After network_finish: false if the audit lacks an event. */
bool network_is_recorded(struct network *network, cordon_error **error);
void network_free(struct network *network);
