#include "backend/kubernetes/pod_template.h"

#include "base/text.h"
#include "kube/yaml.h"
#include "policy/document.h"
#include "policy/reach.h"
#include "policy/trust.h"

#include <fnmatch.h>

#define CONTAINER "spec.containers[0]"
#define DEFAULT_SHARES 1024
#define USUAL_FIELDS                                                                                                   \
    "remove it; a template is for labels, annotations, node selectors, affinity, tolerations, pull secrets and "       \
    "resources"

enum treatment {
    REFUSE,  /* unless the pod says the same already */
    IGNORE,  /* it only makes the file a valid manifest */
    ENTER,   /* each of its members is judged */
    ADD,     /* if the pod has it already, it must be the same */
    REPLACE, /* the pod's own is only a default */
};

/* The first pattern that matches a field's path decides. */
static const struct field {
    const char *pattern;
    enum treatment treatment;
    const char *hint;
} fields[] = {
    {"apiVersion", IGNORE, NULL},
    {"status", IGNORE, NULL},
    {"metadata", ENTER, NULL},
    {"metadata.name", IGNORE, NULL},
    {"metadata.generateName", IGNORE, NULL},
    {"metadata.namespace", REFUSE, "pass --kube-namespace instead"},
    {"metadata.labels", ENTER, NULL},
    {"metadata.labels.*", ADD, "cordon finds its pods by that label; use another"},
    {"metadata.annotations", ENTER, NULL},
    /* These choose a profile, a device or a hook behind the spec's back. */
    {"metadata.annotations.*.security.*kubernetes.io/*", REFUSE, NULL},
    {"metadata.annotations.io.kubernetes.cri*", REFUSE, NULL},
    {"metadata.annotations.io.katacontainers.*", REFUSE, NULL},
    {"metadata.annotations.cdi.k8s.io/*", REFUSE, NULL},
    {"metadata.annotations.*", ADD, NULL},
    {"spec", ENTER, NULL},
    {"spec.nodeSelector", ENTER, NULL},
    {"spec.nodeSelector.*", ADD, "the node must be able to run this machine's cordon-init"},
    {"spec.nodeName", ADD, NULL},
    {"spec.affinity", ADD, NULL},
    {"spec.tolerations", ADD, NULL},
    {"spec.topologySpreadConstraints", ADD, NULL},
    {"spec.schedulerName", ADD, NULL},
    {"spec.priorityClassName", ADD, NULL},
    {"spec.runtimeClassName", ADD, "leave out either it or --runtime"},
    {"spec.imagePullSecrets", ADD, NULL},
    {"spec.serviceAccountName", ADD, NULL},
    {"spec.activeDeadlineSeconds", ADD, NULL},
    {"spec.resourceClaims", ADD, NULL},
    {"spec.hostUsers", ADD, NULL},
    {"spec.securityContext", ENTER, NULL},
    {"spec.securityContext.seccompProfile", ADD, NULL},
    {"spec.volumes", REFUSE, "give the command files with --read and --write"},
    {"spec.containers", ENTER, NULL},
    {"spec.containers?0?.name", IGNORE, NULL},
    {"spec.containers?0?.image", REFUSE, "name the image with --image alone"},
    {"spec.containers?0?.imagePullPolicy", REFUSE, "pass --pull instead"},
    {"spec.containers?0?.env*", REFUSE, "pass --env or --secret instead"},
    {"spec.containers?0?.securityContext", ENTER, NULL},
    {"spec.containers?0?.resources", ENTER, NULL},
    {"spec.containers?0?.resources.claims", ADD, NULL},
    {"spec.containers?0?.resources.limits", ENTER, NULL},
    {"spec.containers?0?.resources.limits.memory", REFUSE, "pass --memory instead"},
    {"spec.containers?0?.resources.limits.cpu", REFUSE, "pass --cpus instead"},
    {"spec.containers?0?.resources.limits.*", ADD, NULL},
    {"spec.containers?0?.resources.requests", ENTER, NULL},
    {"spec.containers?0?.resources.requests.*", REPLACE, NULL},
    {"*", REFUSE, NULL},
};

static bool check_trust(struct arena *arena, const struct policy *policy, const char *path, const char *text,
                        cordon_error **error)
{
    const char *pinned = NULL;
    if (!trust_find(arena, &policy->caller, path, &pinned, error))
        return false;
    if (pinned && text_equal(pinned, text))
        return true;
    error_set(error, ERROR_DENIED, "the pod template %s lies in the workspace, and %s", path,
              pinned ? "has changed since it was trusted" : "is not trusted");
    trust_hint(arena, path, error);
    return false;
}

bool pod_template_read(struct arena *arena, const struct policy *policy, json_object **template, cordon_error **error)
{
    const char *path = policy->kube.pod_template;
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    struct route route;
    *template = NULL;
    if (!path)
        return true;
    if (!reach_follow(arena, path, policy->workspace, &route, error) ||
        !reach_check_route(path, &route, policy->workspace, error) ||
        !document_read(route.end, "pod template", &text, error) ||
        (route.touches_workspace && !check_trust(arena, policy, route.end, buffer_text(&text), error)))
        return false;
    *template = yaml_parse(path, buffer_text(&text), text.length, error);
    return *template != NULL;
}

static const struct field *field_at(const char *path)
{
    const struct field *field = fields;
    while (field < fields + COUNT_OF(fields) - 1 && fnmatch(field->pattern, path, 0) != 0)
        field++;
    return field;
}

static bool merge_members(struct arena *arena, const char *path, json_object *from, json_object *to,
                          cordon_error **error);

static bool enter(struct arena *arena, const char *path, const char *key, json_object *value, json_object *parent,
                  cordon_error **error)
{
    bool failed = false;
    json_object *own = json_get(parent, key);
    if (!json_object_is_type(own, json_type_array)) {
        own = own ? own : json_put_object(&failed, parent, key);
        return own ? merge_members(arena, path, value, own, error) : fail_no_memory(error);
    }
    if (!json_object_is_type(value, json_type_array) || json_length(value) > 1)
        return fail_with_hint(error, ERROR_INVALID, "describe only the sandbox's container, which gets no sidecar",
                              "%s must be a list of one container", path);
    return json_length(value) == 0 || merge_members(arena, CONTAINER, json_object_array_get_idx(value, 0),
                                                    json_object_array_get_idx(own, 0), error);
}

static bool merge_field(struct arena *arena, const char *path, const char *key, json_object *value, json_object *parent,
                        cordon_error **error)
{
    const struct field *field = field_at(path);
    json_object *own = json_get(parent, key);
    if (!value || field->treatment == IGNORE || json_object_equal(own, value))
        return true;
    if (field->treatment == ENTER)
        return enter(arena, path, key, value, parent, error);
    if (field->treatment == REFUSE || (field->treatment == ADD && own))
        return fail_with_hint(error, ERROR_INVALID, field->hint ? field->hint : USUAL_FIELDS,
                              "a template may not set %s", path);
    bool takes_text = text_after(path, "metadata.") || text_after(path, "spec.nodeSelector.");
    if (takes_text && !json_object_is_type(value, json_type_string))
        return fail_with_hint(error, ERROR_INVALID, "put its value in quotes", "%s must be text", path);
    bool failed = false;
    json_put(&failed, parent, key, json_object_get(value));
    return !failed || fail_no_memory(error);
}

static bool merge_members(struct arena *arena, const char *path, json_object *from, json_object *to,
                          cordon_error **error)
{
    if (!json_object_is_type(from, json_type_object))
        return fail_with_hint(error, ERROR_INVALID, "write it as in a pod's manifest", "%s must be a mapping", path);
    /* Outside a map such as labels, a key with a dot would pass for the path of a deeper field. */
    bool takes_any_key = field_at(arena_format(arena, "%s.", path))->treatment != REFUSE;
    json_object_object_foreach (from, key, value) {
        const char *member = path[0] ? arena_format(arena, "%s.%s", path, key) : key;
        if (!takes_any_key && strchr(key, '.'))
            return fail_with_hint(error, ERROR_INVALID, "nest each part under the one before it",
                                  "the key %s has a dot", key);
        if (!arena_check(arena, error) || !merge_field(arena, member, key, value, to, error))
            return false;
    }
    return true;
}

static bool check_shares(const struct policy *policy, json_object *template, cordon_error **error)
{
    json_object *containers = json_get(json_get(template, "spec"), "containers");
    json_object *container = json_length(containers) ? json_object_array_get_idx(containers, 0) : NULL;
    uint64_t shares = policy->limits.cpu_shares;
    return !shares || shares == DEFAULT_SHARES ||
           !json_get(json_get(json_get(container, "resources"), "requests"), "cpu") ||
           fail_with_hint(error, ERROR_INVALID, "leave out one of them",
                          "its CPU request and --cpu-shares both set the pod's weight");
}

bool pod_template_apply(const struct policy *policy, json_object *template, json_object *pod, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *kind = json_get_text(template, "kind");
    if (kind && text_equal(kind, "PodTemplate"))
        template = json_get(template, "template");
    if (!kind && !template)
        return true;
    if (merge_members(&arena, "", template, pod, error) && check_shares(policy, template, error))
        return true;
    error_prefix(error, "%s", policy->kube.pod_template);
    return false;
}
