/* A pod template, which may change nothing that a wall rests on. */
#include "backend/kubernetes/pod_spec.h"
#include "backend/kubernetes/pod_template.h"
#include "kube/yaml.h"
#include "tests/fuzz/fuzz.h"

/* All that a template may change. This list is apart from the source's table, so that each checks the other. */
static void remove_open_fields(json_object *pod)
{
    static const char *const open_fields[] = {
        "nodeSelector",
        "nodeName",
        "affinity",
        "tolerations",
        "topologySpreadConstraints",
        "schedulerName",
        "priorityClassName",
        "runtimeClassName",
        "imagePullSecrets",
        "serviceAccountName",
        "activeDeadlineSeconds",
        "resourceClaims",
        "hostUsers",
    };
    json_object *spec = json_get(pod, "spec");
    for (size_t i = 0; i < COUNT_OF(open_fields); i++)
        json_object_object_del(spec, open_fields[i]);
    json_object_object_del(json_get(spec, "securityContext"), "seccompProfile");
    json_object_object_del(json_object_array_get_idx(json_get(spec, "containers"), 0), "resources");
    json_object_object_del(json_get(pod, "metadata"), "labels");
    json_object_object_del(json_get(pod, "metadata"), "annotations");
}

static json_object *limits_of(json_object *pod)
{
    json_object *container = json_object_array_get_idx(json_get(json_get(pod, "spec"), "containers"), 0);
    return json_get(json_get(container, "resources"), "limits");
}

static void require_kept(json_object *before, json_object *after)
{
    json_object_object_foreach (before, key, value)
        REQUIRE(json_object_equal(value, json_get(after, key)));
}

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    auto_json json_object *template = yaml_parse("input", bytes, length, &error);
    if (!template)
        return;
    struct policy policy = {.image = "example.test/image", .kube.pod_template = "input"};
    struct plan plan = {&policy, .limits = {.memory = 1 << 30, .millicpus = 500}, .has_root_inside = length % 2};
    struct pod_spec spec = {"id", "cordon-id", &plan, &(struct init_map){.name = "cordon-init"}};
    auto_json json_object *plain = pod_spec_to_json(&arena, &spec);
    auto_json json_object *pod = pod_spec_to_json(&arena, &spec);
    if (!pod_template_apply(&policy, template, pod, &error)) {
        REQUIRE(error);
        return;
    }
    require_kept(limits_of(plain), limits_of(pod));
    require_kept(json_get(json_get(plain, "metadata"), "labels"), json_get(json_get(pod, "metadata"), "labels"));
    require_kept(json_get(json_get(plain, "spec"), "nodeSelector"), json_get(json_get(pod, "spec"), "nodeSelector"));
    remove_open_fields(plain);
    remove_open_fields(pod);
    REQUIRE(json_object_equal(plain, pod));
}
