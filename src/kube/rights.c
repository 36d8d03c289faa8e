#include "kube/rights.h"

#define VERB_LIMIT 5

static const struct needed_right {
    const char *resource, *part;
    const char *verbs[VERB_LIMIT + 1];
} rules[] = {
    {"pods", "", {"create", "get", "list", "watch", "delete"}},
    {"pods", "exec", {"create", "get"}},
    {"configmaps", "", {"create", "get", "list", "delete"}},
    {"events", "", {"list"}},
};

static bool ask(struct kube *kube, const struct needed_right *rule, const char *verb, bool *is_allowed,
                cordon_error **error)
{
    bool failed = false;
    auto_json json_object *review = json_object_new_object();
    json_object *action = json_put_object(&failed, json_put_object(&failed, review, "spec"), "resourceAttributes");
    json_put_text(&failed, action, "namespace", kube->config.namespace);
    json_put_text(&failed, action, "resource", rule->resource);
    json_put_text(&failed, action, "subresource", rule->part);
    json_put_text(&failed, action, "verb", verb);
    if (!review || failed)
        return fail_no_memory(error);
    auto_kube_call struct kube_call call = {.purpose = "ask about rights",
                                            .method = "POST",
                                            .path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                                            .json = review};
    if (!kube_call(kube, &call, error) || !kube_call_succeeded(&call, error))
        return false;
    *is_allowed = json_get_bool(json_get(call.reply, "status"), "allowed");
    return true;
}

/* An administrator has every right even in a namespace that does not exist. Others may not ask, which is no fault. */
static bool check_namespace(struct kube *kube, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_kube_call struct kube_call get = {.purpose = "look at the namespace",
                                           .method = "GET",
                                           .path =
                                               arena_format(&arena, "/api/v1/namespaces/%s", kube->config.namespace)};
    return arena_check(&arena, error) && kube_call(kube, &get, error) &&
           (get.status != 404 || fail_with_hint(error, ERROR_NOT_FOUND, "create it, or pass --kube-namespace",
                                                "the namespace %s does not exist", kube->config.namespace));
}

bool kube_check_rights(struct kube *kube, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *missing = NULL;
    for (const struct needed_right *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        for (const char *const *verb = rule->verbs; *verb; verb++) {
            bool is_allowed = false;
            if (!ask(kube, rule, *verb, &is_allowed, error))
                return false;
            if (!is_allowed)
                missing = arena_format(&arena, "%s%s%s %s%s%s", missing ? missing : "", missing ? ", " : "", *verb,
                                       rule->resource, rule->part[0] ? "/" : "", rule->part);
        }
    }
    return !missing
               ? check_namespace(kube, error)
               : fail(error, ERROR_DENIED, "in the namespace %s, you may not: %s", kube->config.namespace, missing);
}
