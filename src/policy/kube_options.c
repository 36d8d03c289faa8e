/* The options that choose a cluster, and what runs there. */
#include "policy/kube_options.h"

#include "base/text.h"
#include "policy/config.h"
#include "policy/values.h"

#define NAMESPACE_LENGTH_LIMIT 63

/* A cluster is reached with the user's credentials, and gets a copy of the workspace. */
bool apply_backend(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return apply_choice(draft, option, value, error) &&
           (draft->policy->backend != BACKEND_KUBERNETES || draft_require_trust(draft, "use your cluster", error));
}

bool apply_kube_context(struct draft *draft, const struct option *option __attribute__((unused)), const char *value,
                        cordon_error **error)
{
    draft->policy->kube.context = arena_copy(draft->arena, value);
    return value[0] || fail_with_hint(error, ERROR_INVALID, "name one that `kubectl config get-contexts` lists",
                                      "the name of the context is empty");
}

bool apply_kube_namespace(struct draft *draft, const struct option *option __attribute__((unused)), const char *value,
                          cordon_error **error)
{
    size_t length = strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (!length || value[length] || length > NAMESPACE_LENGTH_LIMIT || value[0] == '-' || value[length - 1] == '-')
        return fail_with_hint(error, ERROR_INVALID, "use up to 63 small letters and digits, with '-' between them",
                              "'%s' is not the name of a namespace", value);
    draft->policy->kube.namespace = arena_copy(draft->arena, value);
    return true;
}

bool apply_pod_template(struct draft *draft, const struct option *option __attribute__((unused)), const char *value,
                        cordon_error **error)
{
    return (draft->policy->kube.pod_template = draft_path(draft, draft->file_start, value, error)) != NULL;
}

const char *kube_options_unused(struct arena *arena, const cordon_config *config, const struct policy *policy)
{
    static const char *const names[] = {"kube-context", "kube-namespace", "pod-template"};
    for (size_t i = 0; i < COUNT_OF(names) && policy->backend != BACKEND_KUBERNETES; i++)
        if (cordon_config_get(config, names[i]))
            return arena_format(arena, "--%s has no effect without --backend kubernetes", names[i]);
    return NULL;
}

cordon_config *kube_options_adopt(const cordon_config *config)
{
    auto_arena struct arena arena = {0};
    struct policy policy;
    cordon_config *copy = cordon_config_copy(config);
    if (!config_resolve(config, &(struct call_choices){0}, &arena, &policy, NULL) ||
        policy.backend != BACKEND_KUBERNETES)
        return copy;
    const struct {
        const char *name, *value;
    } options[] = {{"backend", "kubernetes"},
                   {"kube-context", policy.kube.context},
                   {"kube-namespace", policy.kube.namespace},
                   {"pod-template", policy.kube.pod_template},
                   {"image", policy.image}};
    for (size_t i = 0; copy && i < COUNT_OF(options); i++)
        if (options[i].value && !cordon_config_set(copy, options[i].name, options[i].value, NULL))
            cordon_config_free(take(copy));
    return copy;
}
