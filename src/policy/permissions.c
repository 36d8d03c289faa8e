#include "policy/permissions.h"

#include "policy/publish.h"

#include "policy/nearest.h"

#define NAMES_HINT "network, filesystem, gpu, audio, video, memory-large, all, none, and no-NAME to revoke one"

static const struct {
    const char *name;
    cordon_permissions bits;
} names[] = {
    {"network", CORDON_PERMIT_NETWORK}, {"filesystem", CORDON_PERMIT_FILESYSTEM},
    {"gpu", CORDON_PERMIT_GPU},         {"audio", CORDON_PERMIT_AUDIO},
    {"video", CORDON_PERMIT_VIDEO},     {"memory-large", CORDON_PERMIT_MEMORY_LARGE},
    {"all", CORDON_PERMIT_ALL},         {"none", CORDON_PERMIT_NONE},
};

cordon_permissions cordon_permissions_grant(cordon_permissions held, cordon_permissions added)
{
    return (held | added) & CORDON_PERMIT_ALL;
}

cordon_permissions cordon_permissions_revoke(cordon_permissions held, cordon_permissions removed)
{
    return held & ~removed & CORDON_PERMIT_ALL;
}

bool cordon_permissions_test(cordon_permissions held, cordon_permissions wanted)
{
    return (held & wanted & CORDON_PERMIT_ALL) == wanted;
}

const char *cordon_permission_name(cordon_permissions permission)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].bits == permission)
            return names[i].name;
    return NULL;
}

bool permissions_check_known(cordon_permissions permissions, cordon_error **error)
{
    return cordon_permissions_test(CORDON_PERMIT_ALL, permissions) ||
           fail_with_hint(error, ERROR_INVALID, "combine the CORDON_PERMIT_* values",
                          "0x%x holds a bit that is no permission", permissions);
}

bool cordon_config_set_permissions(cordon_config *config, cordon_permissions permissions, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *list = "none";
    for (cordon_permissions bit = 1; bit & CORDON_PERMIT_ALL; bit <<= 1)
        if (permissions & bit)
            list = arena_format(&arena, "%s,%s", list, cordon_permission_name(bit));
    return permissions_check_known(permissions, error) && arena_check(&arena, error) &&
           cordon_config_set(config, "permit", list, error);
}

/* In any letter case, with '-', '_' or nothing between words. */
static bool is_spelling_of(const char *text, const char *name)
{
    for (;; text++, name++) {
        text += strspn(text, "-_");
        name += strspn(name, "-");
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *name)
            return false;
        if (!*text)
            return true;
    }
}

static bool apply_word(struct draft *draft, const char *word, cordon_error **error)
{
    cordon_permissions *held = &draft->policy->permissions;
    bool revokes = strncasecmp(word, "no-", 3) == 0 || strncasecmp(word, "no_", 3) == 0;
    struct nearest nearest = {.typed = revokes ? word + 3 : word};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        cordon_permissions bits = names[i].bits;
        nearest_consider(&nearest, names[i].name);
        /* A leading dash reads as "take away", so it must never grant. */
        if (nearest.typed[0] == '-' || !is_spelling_of(nearest.typed, names[i].name) || (revokes && !bits))
            continue;
        if (!revokes && (bits & DEVICE_PERMISSIONS) && !draft_require_trust(draft, "grant devices", error))
            return false;
        *held = revokes ? cordon_permissions_revoke(*held, bits) : bits ? cordon_permissions_grant(*held, bits) : 0;
        return true;
    }
    error_set(error, ERROR_INVALID, "unknown permission '%s'", word);
    if (nearest.is_close)
        error_hint(error, "did you mean %s%s? (there are " NAMES_HINT ")", revokes || word[0] == '-' ? "no-" : "",
                   nearest.word);
    else
        error_hint(error, "there are " NAMES_HINT);
    return false;
}

bool apply_permit(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    (void)option;
    struct strings words = {0};
    strings_split(draft->arena, &words, value, ", \t");
    list_each (word, &words)
        if (!apply_word(draft, *word, error))
            return false;
    return words.count || fail_with_hint(error, ERROR_INVALID, "choose from " NAMES_HINT, "no permission is named");
}

void permissions_note(struct draft *draft, const struct option *option)
{
    const char *key = option->key ? option->key : "";
    bool is_workspace = text_equal(key, "filesystem.workspace");
    draft->lists_workspace |= is_workspace;
    if (draft->origin == ORIGIN_BUILT_IN)
        return;
    draft->asks_for_workspace |= is_workspace;
    draft->asks_for_hosts |= text_equal(key, "network.allow");
    draft->asks_for_memory |= text_equal(key, "limits.memory");
}

void permissions_lower_defaults(struct draft *draft)
{
    struct policy *policy = draft->policy;
    if (!(policy->permissions & CORDON_PERMIT_MEMORY_LARGE) && !draft->asks_for_memory) {
        policy->limits.memory = SMALL_MEMORY_LIMIT;
        draft->memory_percent = 0;
    }
}

static bool refuse(const char *subject, cordon_permissions missing, cordon_error **error)
{
    const char *name = cordon_permission_name(missing);
    error_set(error, ERROR_DENIED, "%s needs the permission %s, which the policy does not hold", subject, name);
    error_hint(error, "add --permit %s", name);
    return false;
}

static bool settle_network(struct draft *draft, cordon_error **error)
{
    struct network_policy *network = &draft->policy->network;
    if (draft->policy->permissions & CORDON_PERMIT_NETWORK)
        return true;
    /* --no-network overrules allowed hosts, so beside it they contradict nothing. */
    if (network->enabled && (network->secrets.count || draft->asks_for_hosts))
        return refuse(network->secrets.count ? "a secret" : "allowing a host", CORDON_PERMIT_NETWORK, error);
    network->enabled = false;
    return true;
}

static bool settle_filesystem(struct draft *draft, cordon_error **error)
{
    struct policy *policy = draft->policy;
    bool lists_paths = policy->read.count || policy->write.count;
    if (policy->permissions & CORDON_PERMIT_FILESYSTEM) {
        policy->view = lists_paths && !draft->lists_workspace ? WORKSPACE_LISTED_PATHS : WORKSPACE_WHOLE;
        return true;
    }
    if (lists_paths) {
        const char *path = policy->read.count ? policy->read.items[0] : policy->write.items[0];
        return refuse(arena_format(draft->arena, "showing %s", path), CORDON_PERMIT_FILESYSTEM, error);
    }
    if (draft->asks_for_workspace || policy->mount_at)
        return refuse("showing the workspace", CORDON_PERMIT_FILESYSTEM, error);
    policy->view = WORKSPACE_ABSENT;
    policy->access = WORKSPACE_READ_ONLY;
    return true;
}

static bool settle_memory(struct draft *draft, cordon_error **error)
{
    uint64_t memory = draft->policy->limits.memory;
    if ((draft->policy->permissions & CORDON_PERMIT_MEMORY_LARGE) || (memory && memory <= SMALL_MEMORY_LIMIT))
        return true;
    return refuse(memory ? "a memory limit above 256M" : "unlimited memory", CORDON_PERMIT_MEMORY_LARGE, error);
}

bool permissions_settle(struct draft *draft, cordon_error **error)
{
    const struct policy *policy = draft->policy;
    cordon_permissions missing = CORDON_PERMIT_ALL & ~DEVICE_PERMISSIONS & ~policy->permissions;
    if (policy->full_access && missing)
        return refuse("running on the host", missing & -missing, error);
    return settle_network(draft, error) && publish_check(&draft->policy->network, error) &&
           settle_filesystem(draft, error) && settle_memory(draft, error);
}
