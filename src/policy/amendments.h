/*
 * The rules that the owner adds to a running sandbox. Of those that match, the latest decides. They come before the
 * policy's allow rules, and after its deny rules.
 */
#pragma once

#include "policy/policy.h"

#define AMENDMENT_LIMIT 2000

struct amendment {
    struct rule rule;
    bool is_deny;
};

struct amendments LIST_OF(struct amendment); /* oldest first */

/* Adds a copy as the latest, in place of any with the same text that could no longer decide. */
bool amendments_add(struct arena *arena, struct amendments *list, const char *text, bool is_deny, cordon_error **error);
/* Makes them the policy's, in place of the last ones. */
void amendments_install(struct arena *arena, const struct amendments *list, struct network_policy *policy);
/* Adds the rules of a word as a user types it: a rule or an @group, or several with commas between. */
bool amendments_expand(struct arena *arena, const struct policy *policy, const char *word, struct rules *rules,
                       cordon_error **error);
/* Whether every host of inner is one of outer's, whatever their ports, methods and paths. */
bool rule_includes_hosts(const struct rule *outer, const struct rule *inner);
/* A deny rule of the policy that takes away all that an allow rule names (*is_whole), or a part; or NULL. */
const struct rule *amendments_find_override(const struct network_policy *policy, const struct rule *allow,
                                            bool *is_whole);
