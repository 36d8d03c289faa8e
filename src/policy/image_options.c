#include "policy/image_options.h"

#include "base/text.h"

#define ACCOUNT_NAME_LIMIT 256
#define ACCOUNT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-$@"

/* What follows the name or number at the start of text, or NULL if there is none. */
static const char *skip_account(const char *text)
{
    size_t length = strspn(text, ACCOUNT_CHARACTERS);
    return length && length <= ACCOUNT_NAME_LIMIT && text[0] != '-' ? text + length : NULL;
}

bool user_check(const char *text, cordon_error **error)
{
    const char *rest = skip_account(text);
    if (rest && rest[0] == ':')
        rest = skip_account(rest + 1);
    return (rest && !rest[0]) || fail_with_hint(error, ERROR_INVALID, "write one such as root, 1000 or app:staff",
                                                "'%s' is not a user", text);
}

bool apply_user(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    (void)option;
    draft->policy->user = arena_copy(draft->arena, value);
    return user_check(value, error);
}

bool image_options_settle(struct draft *draft, bool names_workspace, cordon_error **error)
{
    struct policy *policy = draft->policy;
    if (!uses_image_accounts(policy))
        return true;
    const char *subject = policy->is_container ? "the policy container" : policy->user ? "--user" : "--writable-root";
    if (policy->full_access)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use --policy container --image REF",
                              "full-access runs on the host, where %s cannot apply", subject);
    if (!policy->image)
        return fail_with_hint(error, ERROR_INVALID, "name one with --image REF; 'cordon image ls' lists those stored",
                              "%s needs an image", subject);

    /* The caches are shared with runs as the caller, who could not change what another account left in them. */
    policy->no_cache = true;
    bool wants_workspace =
        names_workspace || draft->asks_for_workspace || policy->mount_at || policy->stage || policy->atomic;
    if (policy->is_container && !wants_workspace) {
        policy->view = WORKSPACE_ABSENT;
        policy->access = WORKSPACE_READ_ONLY;
    }
    return true;
}
