#include "backend/kubernetes/pod_spec.h"

#include "backend/kubernetes/pod_wait.h"
#include "base/text.h"
#include "wire/bridge.h"

#include <inttypes.h>

#define DEFAULT_SHARES 1024
/* Sandboxes mostly wait, and use little of their limits. So they ask the scheduler for a small part. */
#define MILLICPUS_FOR_DEFAULT_SHARES 10
#define MEMORY_REQUEST_DIVISOR 16

/* What installing packages and changing user take, and SETPCAP for cordon-init. "baseline" admits all of them. */
static const char *const root_capabilities[] = {
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE", "SETPCAP", NULL,
};

/* Each is sent as false, and must still be false once the pod is admitted. */
static const char *const closed_switches[] = {
    "automountServiceAccountToken", "enableServiceLinks", "hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace",
};

static const char *const pull_policies[] = {
    [PULL_MISSING] = "IfNotPresent", [PULL_ALWAYS] = "Always", [PULL_NEVER] = "Never"};

/* A node weighs a container by its CPU request, so that carries the shares. */
static uint64_t requested_millicpus(const struct limits *limits)
{
    uint64_t shares = limits->cpu_shares ? limits->cpu_shares : DEFAULT_SHARES;
    uint64_t request = (shares * MILLICPUS_FOR_DEFAULT_SHARES + DEFAULT_SHARES - 1) / DEFAULT_SHARES;
    return limits->millicpus && request > limits->millicpus ? limits->millicpus : request;
}

struct limits pod_spec_limits(const struct plan *plan)
{
    struct limits limits = {.memory = plan->limits.memory, .millicpus = plan->limits.millicpus};
    if (plan->limits.cpu_shares && plan->limits.cpu_shares != DEFAULT_SHARES)
        limits.cpu_shares = requested_millicpus(&plan->limits) * DEFAULT_SHARES / 1000;
    return limits;
}

static void put_resources(bool *failed, struct arena *arena, json_object *container, const struct limits *wanted)
{
    json_object *resources = json_put_object(failed, container, "resources");
    json_object *requests = json_put_object(failed, resources, "requests");
    json_object *limits = json_put_object(failed, resources, "limits");
    json_put_text(failed, requests, "cpu", arena_format(arena, "%" PRIu64 "m", requested_millicpus(wanted)));
    if (wanted->millicpus)
        json_put_text(failed, limits, "cpu", arena_format(arena, "%" PRIu64 "m", wanted->millicpus));
    if (!wanted->memory)
        return;
    json_put_text(failed, limits, "memory", arena_format(arena, "%" PRIu64, wanted->memory));
    json_put_text(failed, requests, "memory", arena_format(arena, "%" PRIu64, wanted->memory / MEMORY_REQUEST_DIVISOR));
}

static void put_container(bool *failed, struct arena *arena, json_object *container, const struct plan *plan)
{
    json_put_text(failed, container, "name", POD_CONTAINER);
    json_put_text(failed, container, "image", plan->policy->image);
    json_put_text(failed, container, "imagePullPolicy", pull_policies[plan->policy->pull]);
    json_put_texts(failed, container, "command", (const char *const[]){POD_INIT, INIT_MODE_POD, NULL});
    put_resources(failed, arena, container, &plan->limits);

    json_object *mount = json_put_object(failed, json_put_array(failed, container, "volumeMounts"), NULL);
    json_put_text(failed, mount, "name", INIT_MAP_KEY);
    json_put_text(failed, mount, "mountPath", POD_INIT_FOLDER);
    json_put_bool(failed, mount, "readOnly", true);

    json_object *security = json_put_object(failed, container, "securityContext");
    json_put_bool(failed, security, "privileged", false);
    json_put_bool(failed, security, "allowPrivilegeEscalation", false);
    json_put_bool(failed, security, "readOnlyRootFilesystem", !plan->root.is_writable);
    json_put_bool(failed, security, "runAsNonRoot", !plan->has_root_inside);
    /* With root inside, cordon-init gives each command its user. */
    json_put_number(failed, security, "runAsUser", plan->has_root_inside ? 0 : plan->uid);
    json_put_number(failed, security, "runAsGroup", plan->has_root_inside ? 0 : plan->gid);
    json_object *capabilities = json_put_object(failed, security, "capabilities");
    json_put_texts(failed, capabilities, "drop", (const char *const[]){"ALL", NULL});
    if (plan->has_root_inside)
        json_put_texts(failed, capabilities, "add", root_capabilities);
}

static void put_network(bool *failed, json_object *spec)
{
    json_put_text(failed, spec, "hostname", INSIDE_HOSTNAME);
    /* The plan mounts its own resolv.conf. "None" spares the cluster's DNS, and is refused without a name server. */
    json_put_text(failed, spec, "dnsPolicy", "None");
    json_object *resolver = json_put_object(failed, spec, "dnsConfig");
    json_put_texts(failed, resolver, "nameservers", (const char *const[]){INSIDE_NAME_SERVER, NULL});
    json_object *sysctls = json_put_array(failed, json_put_object(failed, spec, "securityContext"), "sysctls");
    json_object *low_ports = json_put_object(failed, sysctls, NULL);
    json_put_text(failed, low_ports, "name", "net.ipv4.ip_unprivileged_port_start");
    json_put_text(failed, low_ports, "value", "0");
}

json_object *pod_spec_to_json(struct arena *arena, const struct pod_spec *wanted)
{
    bool failed = false;
    auto_json json_object *pod = json_object_new_object();
    json_put_text(&failed, pod, "apiVersion", "v1");
    json_put_text(&failed, pod, "kind", "Pod");
    json_object *metadata = json_put_object(&failed, pod, "metadata");
    json_put_text(&failed, metadata, "name", wanted->name);
    json_object *labels = json_put_object(&failed, metadata, "labels");
    json_put_text(&failed, labels, POD_LABEL_KEY, POD_LABEL_VALUE);
    json_put_text(&failed, labels, "cordon.id", wanted->id);

    json_object *spec = json_put_object(&failed, pod, "spec");
    json_put_text(&failed, spec, "restartPolicy", "Never");
    json_put_number(&failed, spec, "terminationGracePeriodSeconds", 1);
    for (size_t i = 0; i < COUNT_OF(closed_switches); i++)
        json_put_bool(&failed, spec, closed_switches[i], false);
    if (wanted->plan->policy->runtime)
        json_put_text(&failed, spec, "runtimeClassName", wanted->plan->policy->runtime);
    json_object *nodes = json_put_object(&failed, spec, "nodeSelector");
    json_put_text(&failed, nodes, "kubernetes.io/os", "linux");
    if (wanted->init_map->architecture)
        json_put_text(&failed, nodes, "kubernetes.io/arch", wanted->init_map->architecture);
    put_network(&failed, spec);

    json_object *volume = json_put_object(&failed, json_put_array(&failed, spec, "volumes"), NULL);
    json_put_text(&failed, volume, "name", INIT_MAP_KEY);
    json_object *map = json_put_object(&failed, volume, "configMap");
    json_put_text(&failed, map, "name", wanted->init_map->name);
    json_put_number(&failed, map, "defaultMode", 0555);
    put_container(&failed, arena, json_put_object(&failed, json_put_array(&failed, spec, "containers"), NULL),
                  wanted->plan);
    return failed || arena->failed ? NULL : take(pod);
}

bool pod_spec_add_profile(json_object *pod)
{
    bool failed = false;
    json_object *security = json_get(json_get(pod, "spec"), "securityContext");
    if (json_get(security, "seccompProfile"))
        return false;
    json_put_text(&failed, json_put_object(&failed, security, "seccompProfile"), "type", "RuntimeDefault");
    return !failed;
}

bool pod_spec_leave_user_to_image(json_object *pod)
{
    bool failed = false;
    json_object *containers = json_get(json_get(pod, "spec"), "containers");
    json_object *sandbox = json_object_array_get_idx(containers, json_length(containers) - 1);
    json_object *own = NULL;
    if (json_object_deep_copy(json_get(sandbox, "securityContext"), &own, NULL) != 0)
        return false;
    json_object_object_del(own, "runAsUser");
    json_object_object_del(own, "runAsGroup");
    json_put(&failed, sandbox, "securityContext", own);
    return !failed;
}

/* Whether found has all that wanted has, and no longer list. The API server leaves out what is false or empty. */
static bool holds(json_object *found, json_object *wanted)
{
    if (json_object_is_type(wanted, json_type_object)) {
        json_object_object_foreach (wanted, key, value)
            if (!holds(json_get(found, key), value))
                return false;
        return true;
    }
    if (!json_object_is_type(wanted, json_type_array))
        return json_object_equal(found, wanted) || (!found && !json_object_get_boolean(wanted));
    if (json_length(found) != json_length(wanted))
        return false;
    for (size_t i = 0; i < json_length(wanted); i++)
        if (!holds(json_object_array_get_idx(found, i), json_object_array_get_idx(wanted, i)))
            return false;
    return true;
}

static json_object *find_named(json_object *list, json_object *like)
{
    for (size_t i = 0; i < json_length(list); i++)
        if (json_object_equal(json_get(json_object_array_get_idx(list, i), "name"), json_get(like, "name")))
            return json_object_array_get_idx(list, i);
    return NULL;
}

static size_t count_capabilities(json_object *container)
{
    return json_length(json_get(json_get(json_get(container, "securityContext"), "capabilities"), "add"));
}

/* The first field that was changed and matters to a wall, or NULL. A mirror may change the image. */
static const char *find_change(json_object *sent, json_object *admitted)
{
    static const char *const fields[] = {"name", "command", "volumeMounts", "securityContext"};
    for (size_t i = 0; i < COUNT_OF(closed_switches); i++)
        if (json_get_bool(admitted, closed_switches[i]))
            return closed_switches[i];
    for (size_t i = 0; i < json_length(json_get(sent, "volumes")); i++) {
        json_object *wanted = json_object_array_get_idx(json_get(sent, "volumes"), i);
        json_object *found = find_named(json_get(admitted, "volumes"), wanted);
        if (!json_get(found, "emptyDir") != !json_get(wanted, "emptyDir") ||
            !holds(json_get(found, "configMap"), json_get(wanted, "configMap")))
            return "volumes";
    }
    for (size_t i = 0; i < json_length(json_get(sent, "containers")); i++) {
        json_object *wanted = json_object_array_get_idx(json_get(sent, "containers"), i);
        json_object *found = find_named(json_get(admitted, "containers"), wanted);
        for (size_t j = 0; j < COUNT_OF(fields); j++)
            if (!holds(json_get(found, fields[j]), json_get(wanted, fields[j])))
                return fields[j];
        if (count_capabilities(found) != count_capabilities(wanted))
            return "capabilities";
    }
    return NULL;
}

bool pod_spec_check_admitted(json_object *sent, json_object *admitted, cordon_error **error)
{
    const char *field = find_change(json_get(sent, "spec"), json_get(admitted, "spec"));
    return !field || fail_with_hint(error, ERROR_UNSUPPORTED,
                                    "exempt cordon's pods from what injects tokens or mounts, for the namespace or "
                                    "with a label or annotation in --pod-template",
                                    "the cluster changed the pod's %s as it admitted it, which may open a wall", field);
}

bool pod_spec_has_sidecar(json_object *sent, json_object *admitted)
{
    json_object *spec = json_get(admitted, "spec");
    json_object *early = json_get(spec, "initContainers");
    for (size_t i = 0; i < json_length(early); i++)
        if (json_get(json_object_array_get_idx(early, i), "restartPolicy"))
            return true;
    return json_length(json_get(spec, "containers")) > json_length(json_get(json_get(sent, "spec"), "containers"));
}
