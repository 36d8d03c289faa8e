#include "policy/groups.h"

#include "base/path.h"
#include "base/places.h"
#include "policy/document.h"
#include "policy/mirrors.h"
#include "policy/nearest.h"

#define RULE_COUNT_LIMIT 10000
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_."

const char *groups_config_path(struct arena *arena, const struct caller *caller)
{
    const char *folder = place_config(arena, caller);
    return folder ? path_join(arena, folder, "config.json") : NULL;
}

static bool add_rule(struct arena *arena, const char *text, struct rules *rules, cordon_error **error)
{
    struct rule rule;
    if (!rule_parse(arena, text, &rule, error))
        return false;
    list_each (known, rules)
        if (text_equal(known->text, rule.text))
            return true;
    if (rules->count == RULE_COUNT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "cover several hosts with a wildcard or a range",
                              "there are more than %d rules", RULE_COUNT_LIMIT);
    list_add(arena, rules, rule);
    return true;
}

/* A group is a list of rules, or an object that has one under "hosts". */
static bool add_group(struct arena *arena, const char *name, json_object *group, struct rules *rules,
                      cordon_error **error)
{
    static const char *const keys[] = {"hosts", "secret", NULL};
    const char *path = arena_format(arena, "groups.%s", name);
    bool is_object = json_object_is_type(group, json_type_object);
    struct strings hosts = {0};
    if ((is_object && !document_check_keys(group, path, keys, error)) ||
        !document_strings(arena, is_object ? json_get(group, "hosts") : group, path, &hosts, error))
        return false;
    list_each (host, &hosts) {
        if (!add_rule(arena, *host, rules, error)) {
            error_prefix(error, "%s", path);
            return false;
        }
    }
    return true;
}

bool groups_check_config_keys(json_object *config, cordon_error **error)
{
    static const char *const keys[] = {"version", "groups", "defaults", "setup", NULL};
    return document_check_keys(config, "", keys, error);
}

static bool check_config(struct arena *arena, json_object *config, cordon_error **error)
{
    json_object *groups = json_get(config, "groups");
    if (!groups_check_config_keys(config, error))
        return false;
    if (!groups)
        return true;
    if (!json_object_is_type(groups, json_type_object))
        return document_wrong_type("groups", "an object of named lists", groups, error);
    json_object_iter group;
    json_object_object_foreachC(groups, group)
    {
        struct rules rules = {0};
        if (!group.key[0] || group.key[strspn(group.key, NAME_CHARACTERS)])
            return fail_with_hint(error, ERROR_INVALID, "use lower-case letters, digits and '-', with no '@'",
                                  "'%s' cannot be the name of a group", group.key);
        if (!add_group(arena, group.key, group.val, &rules, error))
            return false;
    }
    return true;
}

json_object *groups_parse_config(struct arena *arena, const char *text, cordon_error **error)
{
    auto_json json_object *config = document_parse(text, error);
    bool is_sound = config && check_config(arena, config, error) &&
                    mirrors_read(arena, json_get(config, "setup"), &(struct mirrors){0}, error);
    return is_sound ? take(config) : NULL;
}

bool groups_setup_has_run(const struct caller *caller)
{
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    const char *path = groups_config_path(&arena, caller);
    if (!path || !document_read(path, "config file", &text, NULL))
        return false;
    auto_json json_object *config = document_parse(buffer_text(&text), NULL);
    return json_get(config, "setup") != NULL;
}

static bool read_user_groups(struct draft *draft, cordon_error **error)
{
    const char *path = groups_config_path(draft->arena, &draft->policy->caller);
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    /* A home that cannot be entered, as after a change of user that kept HOME, holds no config of ours. */
    if (!path || access(path, F_OK) != 0)
        return true;
    if (!document_read(path, "config file", &text, error))
        return false;
    auto_json json_object *config = document_parse(buffer_text(&text), error);
    if (!config || !check_config(draft->arena, config, error) ||
        !mirrors_read(draft->arena, json_get(config, "setup"), &draft->saved_mirrors, error)) {
        error_prefix(error, "%s", path);
        return false;
    }
    draft->user_groups = json_object_get(json_get(config, "groups"));
    return true;
}

static bool read_groups(struct draft *draft, cordon_error **error)
{
    if (draft->built_in_groups)
        return true;
    auto_json json_object *document = document_built_in("groups", error);
    if (!document || !read_user_groups(draft, error))
        return false;
    draft->built_in_groups = json_object_get(json_get(document, "groups"));
    return true;
}

/* The group's name as the files spell it. */
static const char *find_name(struct draft *draft, const char *text, cordon_error **error)
{
    if (!read_groups(draft, error))
        return NULL;
    json_object *sources[] = {draft->built_in_groups, draft->user_groups};
    struct nearest nearest = {.typed = text + 1};
    for (size_t i = 0; i < COUNT_OF(sources) && sources[i]; i++) {
        json_object_iter group;
        json_object_object_foreachC(sources[i], group)
        {
            if (strcasecmp(group.key, nearest.typed) == 0)
                return group.key;
            nearest_consider(&nearest, group.key);
        }
    }
    const char *path = groups_config_path(draft->arena, &draft->policy->caller);
    error_set(error, ERROR_INVALID, "unknown group '%s'", text);
    error_hint(error, "%s of your own go in %s",
               nearest.is_close ? arena_format(draft->arena, "did you mean @%s? Groups", nearest.word) : "groups",
               path ? path : "config.json");
    return NULL;
}

bool groups_add_rules(struct draft *draft, const char *text, struct rules *rules, cordon_error **error)
{
    if (text[0] != '@')
        return add_rule(draft->arena, text, rules, error);
    const char *name = find_name(draft, text, error);
    if (name && text_equal(name, "packages") && rules == &draft->policy->network.allow) {
        draft->policy->has_packages = true;
        draft->policy->mirrors = draft->saved_mirrors;
    }
    return name && add_group(draft->arena, name, json_get(draft->built_in_groups, name), rules, error) &&
           add_group(draft->arena, name, json_get(draft->user_groups, name), rules, error);
}

json_object *groups_secret(struct draft *draft, const char *text, cordon_error **error)
{
    const char *name = find_name(draft, text, error);
    if (!name)
        return NULL;
    json_object *secret = json_get(json_get(draft->user_groups, name), "secret");
    if (!secret)
        secret = json_get(json_get(draft->built_in_groups, name), "secret");
    if (!secret) {
        error_set(error, ERROR_INVALID, "the group @%s has no secret of its own", name);
        error_hint(error, "name the variable: --secret VAR=@%s", name);
    }
    return secret;
}
