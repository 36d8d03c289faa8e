#include "policy/amendments.h"

#include "base/text.h"
#include "policy/groups.h"
#include "policy/match.h"
#include "policy/match_path.h"
#include "policy/rule_index.h"

bool amendments_add(struct arena *arena, struct amendments *list, const char *text, bool is_deny, cordon_error **error)
{
    struct amendment added = {.is_deny = is_deny};
    if (!rule_parse(arena, text, &added.rule, error))
        return false;
    size_t kept = 0;
    /* A deny rule covers more than the allow rule of the same text, such as every port, so it stays beneath that. */
    list_each (each, list)
        if (!text_equal(each->rule.text, added.rule.text) || (each->is_deny && !is_deny))
            list->items[kept++] = *each;
    list->count = kept;
    if (kept == AMENDMENT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "cover several hosts with a wildcard or a range",
                              "a running sandbox takes at most %d rules besides its policy's", AMENDMENT_LIMIT);
    list_add(arena, list, added);
    return arena_check(arena, error);
}

void amendments_install(struct arena *arena, const struct amendments *list, struct network_policy *policy)
{
    policy->later_allow = policy->later_deny = (struct rules){0};
    for (size_t rank = list->count; rank > 0; rank--) {
        struct amendment each = list->items[rank - 1];
        each.rule.rank = rank;
        list_add(arena, each.is_deny ? &policy->later_deny : &policy->later_allow, each.rule);
    }
    rules_index(arena, &policy->later_allow);
    rules_index(arena, &policy->later_deny);
}

bool amendments_expand(struct arena *arena, const struct policy *policy, const char *word, struct rules *rules,
                       cordon_error **error)
{
    auto_draft struct draft draft = {.arena = arena, .policy = &(struct policy){.caller = policy->caller}};
    struct strings texts = {0};
    rules_split(arena, &texts, word);
    if (texts.count == 0)
        list_add(arena, &texts, word);
    list_each (text, &texts)
        if (!groups_add_rules(&draft, *text, rules, error))
            return false;
    return arena_check(arena, error);
}

bool rule_includes_hosts(const struct rule *outer, const struct rule *inner)
{
    if (outer->kind == RULE_ANY_HOST || inner->kind == RULE_ANY_HOST)
        return outer->kind == RULE_ANY_HOST;
    if (outer->kind == RULE_RANGE || inner->kind == RULE_RANGE)
        return outer->kind == inner->kind && outer->prefix_length <= inner->prefix_length &&
               address_in_range(&inner->address, &outer->address, outer->prefix_length);
    if (text_equal(outer->host, inner->host))
        return outer->kind == inner->kind;
    return outer->kind == RULE_BELOW && text_ends_with(inner->host, outer->host) &&
           inner->host[strlen(inner->host) - strlen(outer->host) - 1] == '.';
}

static size_t count_shared_methods(const struct rule *deny, const struct rule *allow)
{
    size_t count = 0;
    list_each (method, &allow->methods)
        count += strings_contain(&deny->methods, *method);
    return count;
}

static bool includes_paths(const struct rule *outer, const struct rule *inner)
{
    return !outer->path || (inner->path && path_matches_some_reading(outer->path, inner->path));
}

static bool takes_all(const struct rule *deny, const struct rule *allow)
{
    return rule_includes_hosts(deny, allow) && (!deny->port || deny->port == allow->port) &&
           includes_paths(deny, allow) &&
           (!deny->methods.count ||
            (allow->methods.count && count_shared_methods(deny, allow) == allow->methods.count));
}

static bool takes_some(const struct rule *deny, const struct rule *allow)
{
    bool shares_port = !deny->port || (allow->port ? deny->port == allow->port : deny->port == 80 || deny->port == 443);
    return shares_port && (rule_includes_hosts(deny, allow) || rule_includes_hosts(allow, deny)) &&
           (includes_paths(deny, allow) || includes_paths(allow, deny)) &&
           (!deny->methods.count || !allow->methods.count || count_shared_methods(deny, allow) > 0);
}

const struct rule *amendments_find_override(const struct network_policy *policy, const struct rule *allow,
                                            bool *is_whole)
{
    const struct rule *partial = NULL;
    list_each (deny, &policy->deny) {
        if ((*is_whole = takes_all(deny, allow)))
            return deny;
        if (!partial && takes_some(deny, allow))
            partial = deny;
    }
    *is_whole = false;
    return partial;
}
