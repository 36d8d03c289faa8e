/* The caller's own proxy, which cordon's proxy forwards to: where it is, and which destinations bypass it. */
#pragma once

#include "policy/match.h"

struct hop {
    struct destination destination;
    const char *user_info;   /* "USER:PASSWORD@" as the URL spells it, or "" */
    const char *credentials; /* "USER:PASSWORD", decoded, or "" */
};

/* [http://][USER:PASSWORD@]HOST[:PORT][/]. An error never quotes the URL, which may hold a password. */
bool hop_parse(struct arena *arena, const char *url, struct hop *hop, cordon_error **error);
/* After the merge: fills network->chain from the option, or else from the caller's variables. */
bool chain_settle(struct arena *arena, const struct caller *caller, struct network_policy *network,
                  cordon_error **error);
/* Whether the destination is reached directly: it is in NO_PROXY, is pinned, or is on this machine. Pure. */
bool chain_is_bypassed(const struct network_policy *network, const struct destination *destination);
