/* A tally of what the proxy allowed and denied, for one command or for a sandbox. */
#pragma once

#include "base/json.h"
#include "base/log.h"
#include "policy/amendments.h"
#include "wire/proxy_messages.h"

struct traffic_entry {
    const char *host, *reason, *hint;
    uint16_t port;
    int64_t requests;
};
struct traffic_entries LIST_OF(struct traffic_entry);

struct obstacle {
    enum obstacle_kind kind;
    const char *host;
    uint16_t port;
    size_t secret; /* its place among the policy's, for the kinds that concern a placeholder */
};

struct traffic {
    struct arena arena;
    struct traffic_entries allowed, denied;
    struct LIST_OF(struct obstacle) obstacles;
    int64_t omitted; /* requests for which the lists had no room */
    int64_t sent, received;
    enum flow capped;

    /* As they were at the end. */
    const struct network_policy *rules; /* the policy's; NULL if there was no proxy */
    struct amendments amendments;       /* only their texts */
    struct published_ports published;

    size_t announced_denials; /* the owner's log had these while the command ran */
    size_t logged_denials, logged_obstacles;
    bool has_logged_cap, has_logged_omitted;
    struct traffic *next; /* a sandbox's tally is followed by those of its running commands */
};

void traffic_add(struct traffic *traffic, bool is_denied, struct traffic_entry added);
void traffic_add_obstacle(struct traffic *traffic, struct obstacle added);
/* Logs a notice for each denial, and for a cap, that it has not logged before. */
void traffic_log(struct traffic *traffic, const struct policy *policy, const struct log *log);
/* For the tallies of the running commands, from the first: logs each denial that is new to one of them, once. */
void traffic_announce(struct traffic *first, const struct policy *policy, const struct log *log);
/* Logs the denials that were announced, for the command's own report. traffic_log then leaves them out. */
void traffic_log_announced(struct traffic *traffic, const struct policy *policy, const struct log *log);
void traffic_log_question(const struct traffic_entry *entry, const struct policy *policy, const struct log *log);
void traffic_report(const struct traffic *traffic, bool *failed, json_object *report);
