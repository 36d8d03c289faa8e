#include "backend/kubernetes/pod_status.h"

#include "backend/kubernetes/pod_names.h"
#include "base/text.h"
#include "engine/engine.h"

#define EVENTS_TIMEOUT (2 * SECOND)

const char *pod_text(json_object *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "";
}

const char *pod_name(json_object *pod)
{
    return pod_text(json_get(pod, "metadata"), "name");
}

json_object *pod_condition(json_object *pod, const char *type, const char *status)
{
    json_object *conditions = json_get(json_get(pod, "status"), "conditions");
    for (size_t i = 0; i < json_length(conditions); i++) {
        json_object *condition = json_object_array_get_idx(conditions, i);
        if (text_equal(pod_text(condition, "type"), type) && text_equal(pod_text(condition, "status"), status))
            return condition;
    }
    return NULL;
}

static json_object *state_of(json_object *pod, const char *container, const char *state)
{
    json_object *statuses = json_get(json_get(pod, "status"), "containerStatuses");
    for (size_t i = 0; i < json_length(statuses); i++) {
        json_object *status = json_object_array_get_idx(statuses, i);
        if (text_equal(pod_text(status, "name"), container))
            return json_get(json_get(status, "state"), state);
    }
    return NULL;
}

json_object *pod_container_state(json_object *pod, const char *state)
{
    json_object *details = state_of(pod, POD_CONTAINER, state);
    return details ? details : state_of(pod, STORE_CONTAINER, state);
}

bool pod_is_running(json_object *pod)
{
    return state_of(pod, POD_CONTAINER, "running") && state_of(pod, STORE_CONTAINER, "running");
}

bool pod_has_finished(json_object *pod)
{
    const char *phase = pod_text(json_get(pod, "status"), "phase");
    return text_equal(phase, "Succeeded") || text_equal(phase, "Failed");
}

static void replace(json_object **pod, json_object *newer)
{
    json_object *older = *pod;
    *pod = json_object_get(newer);
    json_object_put(older);
}

bool pod_fetch(struct kube *kube, const char *name, int64_t timeout, json_object **pod, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_kube_call struct kube_call get = {.purpose = "look at the pod",
                                           .method = "GET",
                                           .path = arena_format(&arena, "/api/v1/namespaces/%s/pods/%s",
                                                                kube->config.namespace, url_escape(&arena, name, "")),
                                           .timeout = timeout};
    if (!arena_check(&arena, error) || !kube_call(kube, &get, error) || !kube_call_succeeded(&get, error))
        return false;
    replace(pod, get.reply);
    return true;
}

struct follower {
    json_object **pod;
    bool (*is_settled)(json_object *pod);
    bool is_deleted;
};

static bool take_event(void *context, json_object *event)
{
    struct follower *watch = context;
    const char *type = pod_text(event, "type");
    watch->is_deleted = text_equal(type, "DELETED");
    if (watch->is_deleted || text_equal(type, "ADDED") || text_equal(type, "MODIFIED"))
        replace(watch->pod, json_get(event, "object"));
    return !watch->is_deleted && !text_equal(type, "ERROR") && !watch->is_settled(*watch->pod);
}

bool pod_watch(struct kube *kube, json_object **pod, bool (*is_settled)(json_object *pod), int64_t timeout,
               cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct follower watch = {pod, is_settled, false};
    const char *version = pod_text(json_get(*pod, "metadata"), "resourceVersion");
    auto_kube_call struct kube_call call = {
        .purpose = "watch the pod",
        .method = "GET",
        .path = arena_format(
            &arena, "/api/v1/namespaces/%s/pods?watch=1&fieldSelector=metadata.name%%3D%s&resourceVersion=%s",
            kube->config.namespace, url_escape(&arena, pod_name(*pod), ""), url_escape(&arena, version, "")),
        .timeout = timeout,
        .on_event = take_event,
        .context = &watch};
    if (!arena_check(&arena, error) || !kube_call(kube, &call, error) || !kube_call_succeeded(&call, error))
        return false;
    return !watch.is_deleted || fail(error, ERROR_NOT_FOUND, "the pod was deleted");
}

json_object *pod_events(struct kube *kube, const char *name)
{
    auto_arena struct arena arena = {0};
    auto_kube_call struct kube_call list = {
        .purpose = "list the pod's events",
        .method = "GET",
        .path = arena_format(&arena, "/api/v1/namespaces/%s/events?fieldSelector=involvedObject.name%%3D%s",
                             kube->config.namespace, url_escape(&arena, name, "")),
        .timeout = EVENTS_TIMEOUT};
    if (!arena_check(&arena, NULL) || !kube_call(kube, &list, NULL) || !kube_call_succeeded(&list, NULL))
        return NULL;
    return json_object_get(json_get(list.reply, "items"));
}

const char *pod_event_message(json_object *events, const char *reason)
{
    for (size_t i = json_length(events); i > 0; i--) {
        json_object *event = json_object_array_get_idx(events, i - 1);
        if (text_equal(pod_text(event, "reason"), reason))
            return pod_text(event, "message");
    }
    return NULL;
}
