#include "policy/defaults.h"

#include "base/text.h"
#include "policy/document.h"
#include "policy/groups.h"
#include "policy/keys.h"
#include "policy/permissions.h"

static bool check_keys(json_object *defaults, cordon_error **error)
{
    if (!json_object_is_type(defaults, json_type_object))
        return document_wrong_type("its value", "an object of policy keys", defaults, error);
    const char *key = json_get(defaults, "extends")                             ? "extends"
                      : json_get(json_get(defaults, "filesystem"), "workspace") ? "filesystem.workspace"
                                                                                : NULL;
    return !key || fail_with_hint(error, ERROR_INVALID, "choose a policy with --policy or SANDBOX_POLICY",
                                  "%s would change what every policy's name means", key);
}

static void note_keys(struct draft *draft, json_object *defaults)
{
    struct strings *keys = &draft->policy->default_keys;
    json_object_iter member;
    json_object_object_foreachC(defaults, member)
    {
        if (!json_object_is_type(member.val, json_type_object)) {
            strings_add(draft->arena, keys, member.key);
            continue;
        }
        json_object_iter inner;
        json_object_object_foreachC(member.val, inner)
        {
            list_add(draft->arena, keys, arena_format(draft->arena, "%s.%s", member.key, inner.key));
        }
    }
}

bool defaults_apply(struct draft *draft, cordon_error **error)
{
    struct policy *policy = draft->policy;
    if (policy->full_access || draft->skips_defaults)
        return true;
    const char *path = groups_config_path(draft->arena, &policy->caller);
    if (!path || access(path, F_OK) != 0)
        return true;
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!document_read(path, "config file", &text, error))
        return false;
    auto_json json_object *config = document_parse(buffer_text(&text), error);
    if (!config || !groups_check_config_keys(config, error)) {
        error_prefix(error, "%s", path);
        return false;
    }
    json_object *defaults = json_get(config, "defaults");
    if (!defaults)
        return true;

    draft->origin = ORIGIN_FILE;
    draft->file = policy->defaults_file = path;
    if (!check_keys(defaults, error) || !keys_apply(draft, defaults, error)) {
        error_prefix(error, "%s: defaults", path);
        return false;
    }
    note_keys(draft, defaults);
    /* A default is no request, so it contradicts no missing permission. */
    draft->asks_for_hosts = false;
    draft->asks_for_memory &= !draft->memory_percent && policy->limits.memory - 1 < SMALL_MEMORY_LIMIT;
    draft->from_defaults =
        (struct default_counts){policy->read.count, policy->write.count, policy->network.secrets.count,
                                policy->network.publish.count, policy->mount_at};
    return true;
}

/* No built-in policy has any of these, so the defaults' come first. */
#define drop_first(list, number)                                                                                       \
    do {                                                                                                               \
        if ((number) && (number) <= (list)->count) {                                                                   \
            (list)->items += (number);                                                                                 \
            (list)->count -= (number);                                                                                 \
            (list)->capacity -= (number);                                                                              \
        }                                                                                                              \
    } while (0)

void defaults_yield(struct draft *draft)
{
    struct policy *policy = draft->policy;
    const struct default_counts *counts = &draft->from_defaults;
    if (!(policy->permissions & CORDON_PERMIT_FILESYSTEM)) {
        drop_first(&policy->read, counts->read);
        drop_first(&policy->write, counts->write);
        if (policy->mount_at == counts->mount_at)
            policy->mount_at = NULL;
    }
    if (!(policy->permissions & CORDON_PERMIT_NETWORK) || !policy->network.enabled) {
        drop_first(&policy->network.secrets, counts->secrets);
        drop_first(&policy->network.publish, counts->publish);
    }
}
