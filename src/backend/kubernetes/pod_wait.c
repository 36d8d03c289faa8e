#include "backend/kubernetes/pod_wait.h"

#include "backend/kubernetes/pod_status.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"

#define PATIENCE_VARIABLE "CORDON_POD_PATIENCE"
/* How long a pod may be stuck for a known reason. An autoscaler looks at such pods every 10 s. */
#define PATIENCE (30 * SECOND)
#define LONGEST_PATIENCE (12 * 3600 * SECOND)
/* For a pod that is on its way, as while a node is added or a large image is pulled. */
#define START_TIMEOUT (600 * SECOND)
#define OUTAGE_TIMEOUT (10 * SECOND)
/* Some causes show only in events, which are read this often, and then less and less. */
#define FIRST_LOOK (3 * SECOND)
#define LONGEST_LOOK (15 * SECOND)
#define PAUSE (250 * MILLISECOND)
/* A kubelet takes a second or two to notice that a container has ended. */
#define LOSS_TIMEOUT (5 * SECOND)
#define BUSY_NODE_TIMEOUT (30 * SECOND)
#define KILLED_STATUS 137

#define ROLE_HINT                                                                                                      \
    "check the namespace's name, and bind the Role in docs/kubernetes.md there; 'cordon doctor --backend "             \
    "kubernetes' lists what is missing"
#define PULL_HINT                                                                                                      \
    "check the name, and that the nodes reach its registry; a private one needs imagePullSecrets in --pod-template"

/* Why a container waits, where waiting longer will not help. */
static const struct {
    const char *reason, *problem, *hint;
    enum error_code code;
} dead_ends[] = {
    {"ErrImagePull", "the node cannot pull the image", PULL_HINT, ERROR_NOT_FOUND},
    {"ImagePullBackOff", "the node cannot pull the image", PULL_HINT, ERROR_NOT_FOUND},
    {"RegistryUnavailable", "the node cannot pull the image", PULL_HINT, ERROR_NOT_FOUND},
    {"SignatureValidationFailed", "the node refuses the image", "use an image that the cluster trusts", ERROR_DENIED},
    {"ErrImageNeverPull", "the node does not have the image", "load it there, or pass --pull missing", ERROR_NOT_FOUND},
    {"InvalidImageName", "the image's name is not valid", "correct --image", ERROR_INVALID},
    {"CreateContainerConfigError", "the node cannot set the container up", "check --pod-template and --user",
     ERROR_ENGINE},
    {"CreateContainerError", "the node cannot create the container", "check --image and --pod-template", ERROR_ENGINE},
    {"RunContainerError", "the node cannot start the container", "check --image and --runtime", ERROR_ENGINE},
};

/* True if the pod was stopped from outside, and then *error says by what. */
static bool explain_removal(json_object *pod, bool is_gone, cordon_error **error)
{
    json_object *status = json_get(pod, "status");
    json_object *disruption = pod_condition(pod, "DisruptionTarget", "True");
    const char *reason = pod_text(status, "reason");
    if (text_equal(reason, "Evicted"))
        (void)fail_with_hint(error, ERROR_ENGINE,
                             "run it again; if the pod used too much disk, raise --disk or write less",
                             "the pod was evicted by its node: %s", pod_text(status, "message"));
    else if (disruption)
        (void)fail_with_hint(error, ERROR_ENGINE,
                             "run it again; a priorityClassName or steadier nodes in --pod-template make this rarer",
                             "the pod was evicted: %s", pod_text(disruption, "message"));
    else if (text_equal(reason, "DeadlineExceeded"))
        (void)fail_with_hint(error, ERROR_ENGINE, "raise --timeout, or activeDeadlineSeconds in --pod-template",
                             "the pod reached its deadline");
    else if (is_gone || json_get(json_get(pod, "metadata"), "deletionTimestamp"))
        (void)fail_with_hint(error, ERROR_ENGINE, "run it again; the cluster's audit log says who removed it",
                             "the pod was deleted: by a person, by an eviction, or with its node or namespace");
    else if (reason[0] && pod_has_finished(pod))
        (void)fail_with_hint(error, ERROR_ENGINE, "run it again, or choose other nodes in --pod-template",
                             "the node gave the pod up (%s): %s", reason, pod_text(status, "message"));
    else
        return false;
    return true;
}

/* After a memory kill of any process the reason stays OOMKilled, however the container ends. */
static bool is_memory_kill(json_object *end)
{
    return text_equal(pod_text(end, "reason"), "OOMKilled") && json_get_number(end, "exitCode") == KILLED_STATUS;
}

static bool has_ended(json_object *pod)
{
    return pod_has_finished(pod) || pod_container_state(pod, "terminated") ||
           json_get(json_get(pod, "metadata"), "deletionTimestamp");
}

/* True if the pod will never run, and then *error says why. */
static bool explain_dead_end(json_object *pod, bool is_gone, cordon_error **error)
{
    if (explain_removal(pod, is_gone, error)) {
        error_mark_retryable(error);
        return true;
    }
    json_object *end = pod_container_state(pod, "terminated");
    if (is_memory_kill(end) || strstr(pod_text(end, "message"), "OOM-killed"))
        return !fail_with_hint(error, ERROR_ENGINE, "raise --memory", "the pod ran out of memory as it started");
    if (has_ended(pod))
        return !fail_with_hint(error, ERROR_ENGINE,
                               "the node must have this machine's architecture; 'cordon doctor --backend kubernetes' "
                               "tries a pod",
                               "the pod ended as it started, with status %d (%s) %s",
                               (int)json_get_number(end, "exitCode"), pod_text(end, "reason"),
                               pod_text(end, "message"));
    json_object *waiting = pod_container_state(pod, "waiting");
    for (size_t i = 0; i < COUNT_OF(dead_ends); i++)
        if (text_equal(pod_text(waiting, "reason"), dead_ends[i].reason))
            return !fail_with_hint(error, dead_ends[i].code, dead_ends[i].hint, "%s: %s", dead_ends[i].problem,
                                   pod_text(waiting, "message"));
    return false;
}

static bool is_settled(json_object *pod)
{
    return pod_is_running(pod) || explain_dead_end(pod, false, NULL);
}

struct wait {
    struct kube *kube;
    int64_t began, patience;
};

/* True if a pod that has not started yet is not worth more waiting, and then *error says why. */
static bool explain_delay(const struct wait *wait, json_object *pod, cordon_error **error)
{
    int64_t waited = clock_now() - wait->began;
    bool is_late = waited >= START_TIMEOUT && waited >= wait->patience;
    auto_json json_object *events = pod_events(wait->kube, pod_name(pod));
    const char *mount = pod_event_message(events, "FailedMount");
    bool is_pulling = pod_event_message(events, "Pulling") || pod_event_message(events, "Pulled");
    /* A collector removed the ConfigMap just as this pod came to use it. The next attempt makes it again. */
    if (mount && !is_pulling && strstr(mount, "configmap \"cordon-") && strstr(mount, "not found")) {
        (void)fail_with_hint(error, ERROR_ENGINE, "run it again", "the pod cannot get cordon-init: %s", mount);
        error_mark_retryable(error);
        return true;
    }
    if (waited < wait->patience)
        return false;

    char time[UNITS_TEXT_SIZE];
    units_format_time(time, waited / SECOND * SECOND);
    json_object *unscheduled = pod_condition(pod, "PodScheduled", "False");
    bool awaits_node = pod_event_message(events, "TriggeredScaleUp") || pod_event_message(events, "Nominated") ||
                       json_get(json_get(pod, "status"), "nominatedNodeName");
    if (!json_get(json_get(pod, "spec"), "nodeName") && (is_late || !awaits_node))
        return !fail_with_hint(error, ERROR_UNAVAILABLE,
                               "lower --memory or --cpus, check --pod-template, or add nodes; to wait longer, "
                               "set " PATIENCE_VARIABLE,
                               "the pod was not scheduled in %s: %s", time,
                               unscheduled ? pod_text(unscheduled, "message") : "no scheduler has looked at it");
    const char *setup = mount ? mount : pod_event_message(events, "FailedCreatePodSandBox");
    if (setup && !is_pulling)
        return !fail_with_hint(error, ERROR_ENGINE,
                               "check --runtime, --pod-template and the node; to wait longer, set " PATIENCE_VARIABLE,
                               "the node could not set the pod up in %s: %s", time, setup);
    return is_late && !fail_with_hint(error, ERROR_UNAVAILABLE,
                                      "check the node, or use a smaller image; to wait longer, set " PATIENCE_VARIABLE,
                                      "the pod did not start in %s%s", time,
                                      is_pulling ? ": its image is still being pulled" : "");
}

static bool read_patience(struct wait *wait, cordon_error **error)
{
    const char *text = caller_variable(wait->kube->choice.caller, PATIENCE_VARIABLE);
    wait->patience = PATIENCE;
    if (!text || !text[0] || units_parse_time(text, &wait->patience, error)) {
        wait->patience = earlier(wait->patience, LONGEST_PATIENCE);
        return true;
    }
    error_clear(error);
    return fail_with_hint(error, ERROR_INVALID, "write a time such as 90s or 10m, up to 12h",
                          PATIENCE_VARIABLE ": '%s' is not a time", text);
}

static bool follow(struct wait *wait, json_object **pod, cordon_error **error)
{
    struct kube *kube = wait->kube;
    int64_t answered_at = wait->began;
    int64_t look = earlier(FIRST_LOOK, wait->patience < SECOND ? SECOND : wait->patience);
    for (bool is_fresh = true;; is_fresh = false, look = earlier(look * 3 / 2, LONGEST_LOOK)) {
        auto_error cordon_error *cause = NULL;
        /* A watch cannot go on from a version that a restarted server has forgotten. */
        bool has_news = is_fresh || pod_fetch(kube, pod_name(*pod), OUTAGE_TIMEOUT, pod, &cause);
        if (has_news)
            answered_at = clock_now();
        has_news = has_news && (is_settled(*pod) || pod_watch(kube, pod, is_settled, look, &cause));
        if (explain_dead_end(*pod, cause && cause->code == ERROR_NOT_FOUND, error))
            return false;
        if (pod_is_running(*pod))
            return true;
        if (has_news && explain_delay(wait, *pod, error))
            return false;
        bool is_overdue = clock_now() - answered_at > OUTAGE_TIMEOUT + look ||
                          clock_now() - wait->began > START_TIMEOUT + wait->patience;
        if (cause && (!cause->retryable || is_overdue)) {
            if (cause->code == ERROR_DENIED)
                error_hint(&cause, ROLE_HINT);
            error_move(error, &cause);
            return false;
        }
        if (!has_news)
            look = FIRST_LOOK;
        if (!fd_wait(-1, 0, kube->cancel_fd, deadline_in(PAUSE)) && errno == ECANCELED)
            return fail(error, ERROR_CANCELLED, "cancelled before the command started");
    }
}

bool pod_wait_running(struct kube *kube, json_object *created, json_object **running, cordon_error **error)
{
    struct wait wait = {kube, .began = clock_now()};
    auto_json json_object *pod = json_object_get(created);
    if (!read_patience(&wait, error) || !follow(&wait, &pod, error))
        return false;
    if (running)
        *running = take(pod);
    return true;
}

static void explain_end(json_object *end, cordon_error **error)
{
    int status = (int)json_get_number(end, "exitCode");
    if (is_memory_kill(end))
        (void)fail_with_hint(error, ERROR_PROTOCOL, "raise --memory, which counts files in /tmp too",
                             "the pod ran out of memory");
    else if (status > 128)
        (void)fail_with_hint(error, ERROR_PROTOCOL, "run it again; the node's log may say why",
                             "the pod was killed on its node, with status %d (%s)", status, pod_text(end, "reason"));
    else
        (void)fail_with_hint(error, ERROR_PROTOCOL,
                             "run it again; check the network, and any load balancer before the API server",
                             "the connection to the pod was cut, though the API server answers");
}

bool pod_explain_loss(struct kube *kube, json_object *running, bool has_relay_ended, cordon_error **error)
{
    auto_json json_object *pod = NULL;
    auto_error cordon_error *cause = NULL;
    if (pod_fetch(kube, pod_name(running), OUTAGE_TIMEOUT, &pod, &cause) && !has_ended(pod))
        pod_watch(kube, &pod, has_ended, has_relay_ended ? BUSY_NODE_TIMEOUT : LOSS_TIMEOUT, &cause);
    /* An evicted pod is soon gone, but the server may still have the changes since it started. */
    if (!pod && cause && cause->code == ERROR_NOT_FOUND) {
        pod = json_object_get(running);
        pod_watch(kube, &pod, has_ended, LOSS_TIMEOUT, NULL);
    }
    if (error)
        error_clear(error);
    if (explain_removal(pod, cause && cause->code == ERROR_NOT_FOUND, error))
        return false;
    json_object *end = pod_container_state(pod, "terminated");
    if (cause && cause->retryable)
        (void)fail_with_hint(error, ERROR_PROTOCOL, "run it again once the cluster answers; the pod ends by itself",
                             "the API server went away, as in a restart, and the connection to the pod with it: %s",
                             cause->message);
    else if (cause)
        (void)fail_with_hint(error, ERROR_PROTOCOL, cause->hint[0] ? cause->hint : ROLE_HINT,
                             "the connection to the pod was lost, and why is not known: %s", cause->message);
    else
        explain_end(end, error);
    return is_memory_kill(end);
}

/* The API server gives most of these the reason Forbidden, so only its words tell them apart. */
static const struct {
    const char *words, *hint;
    bool may_pass;
} refusals[] = {
    {"exceeded quota",
     "lower --memory or --cpus, stop other sandboxes, or have the quota raised; 'cordon gc --backend "
     "kubernetes' removes leftovers",
     true},
    {"status unknown for quota", "run it again, once the cluster has counted the quota's use", true},
    {"failed quota", "the quota needs limits: pass --memory and --cpus, and set any other resource in --pod-template",
     false},
    {"usage per ", "choose --memory and --cpus within the namespace's LimitRange", false},
    {"violates PodSecurity",
     "a server, any --user, --writable-root and --policy container need root in the pod; use a namespace that admits "
     "\"baseline\", or do without them",
     false},
    {"less than or equal to memory limit", "raise --memory, or lower the memory request in --pod-template", false},
    {"less than or equal to cpu limit", "raise --cpus, or lower the CPU request in --pod-template", false},
    {"RuntimeClass", "pass a --runtime that 'kubectl get runtimeclass' lists", false},
    {"being terminated", "pass another --kube-namespace", false},
    {"service account", "create that service account, or run it again if the namespace is new", true},
    {"cannot create resource", ROLE_HINT, false},
    {"cannot get resource", ROLE_HINT, false},
    {"cannot list resource", ROLE_HINT, false},
    {"cannot delete resource", ROLE_HINT, false},
    {"admission webhook", "meet the cluster's rule with --pod-template, or ask its administrator", false},
    {"ValidatingAdmissionPolicy", "meet the cluster's rule with --pod-template, or ask its administrator", false},
};

void pod_explain_refusal(struct kube *kube, long status, cordon_error **error)
{
    if (!error || !*error || status < 400 || status >= 500)
        return;
    bool lacks_pod = status == 404 && strstr((*error)->message, "pods \"");
    if (lacks_pod)
        error_hint(error, "run it again; the pod was deleted as it started");
    else if (status == 404)
        error_hint(error, "create the namespace %s, or pass --kube-namespace", kube->config.namespace);
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (!strstr((*error)->message, refusals[i].words))
            continue;
        error_hint(error, "%s", refusals[i].hint);
        if (refusals[i].may_pass)
            error_mark_retryable(error);
        return;
    }
    /* Pods that are created at the same moment race to update a quota. */
    if (status == 409 || lacks_pod)
        error_mark_retryable(error);
    if (status == 400 || status == 422)
        error_hint(error, "check --pod-template, --image and the limits");
}
