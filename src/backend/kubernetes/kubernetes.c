/*
 * The Kubernetes backend. A pod is a remote sandbox on the stream link. It runs only cordon-init, and the command is
 * sent on the link after open has returned, so a failure of open may be retried.
 */
#include "backend/backend.h"
#include "backend/kubernetes/collect.h"
#include "backend/kubernetes/files.h"
#include "backend/kubernetes/pod_image.h"
#include "backend/kubernetes/pod_link.h"
#include "backend/kubernetes/pod_record.h"
#include "backend/kubernetes/pod_spec.h"
#include "backend/kubernetes/pod_template.h"
#include "backend/kubernetes/pod_wait.h"
#include "backend/lease.h"
#include "backend/link_cgroup.h"
#include "base/hash.h"
#include "base/landlock.h"
#include "base/text.h"

#define CREATE_GRACE (5 * SECOND)
#define DELETE_TIMEOUT (10 * SECOND)
/* Above the ids that people have, and within what a plain tar header holds. */
#define FIRST_UID 200000
#define UID_COUNT 1800000
#define UID_IN_USER_NAMESPACE 1000
#define DECLARED_FEATURES .uses_kubeconfig = true, .has_own_capacity = true, .cannot_store_root = true

struct pod {
    struct kube kube;
    json_object *template;
    json_object *running; /* the pod as it was when it started */
    struct init_map init_map;
    struct lease lease;
    struct pod_record record;
    struct pod_files files;
    struct pod_link stream;
    struct image_config image;
    const char *name;
    unsigned cgroup_version;
    bool may_exist, has_sidecar, is_open;
    bool is_explained, ran_out_of_memory;
};

/* The kernel counts processes, inotify watches and the like by uid over the whole node, so each pod gets its own. */
static uid_t choose_uid(const struct instance *instance, json_object *template)
{
    json_object *spec = json_get(json_get(template, "template") ? json_get(template, "template") : template, "spec");
    if (json_get(spec, "hostUsers") && !json_get_bool(spec, "hostUsers"))
        return UID_IN_USER_NAMESPACE;
    return (uid_t)(FIRST_UID + hash_add(HASH_START, instance->id, strlen(instance->id)) % UID_COUNT);
}

static json_object *describe_pod(const struct instance *instance, const struct plan *plan, cordon_error **error)
{
    const struct pod *pod = instance->state;
    auto_json json_object *request =
        pod_spec_to_json(instance->arena, &(struct pod_spec){instance->id, pod->name, plan, &pod->init_map});
    if (!request)
        error_set_no_memory(error);
    return request && pod_template_apply(instance->policy, pod->template, request, error) ? take(request) : NULL;
}

/* So that `cordon explain` refuses the templates that a run would. */
static bool check_template(const struct instance *instance, cordon_error **error)
{
    const struct policy *policy = instance->policy;
    struct plan sketch = {policy, .limits = policy->limits, .has_root_inside = uses_image_accounts(policy),
                          .root.is_writable = policy->writable_root};
    auto_json json_object *request = describe_pod(instance, &sketch, error);
    return request != NULL;
}

static bool kubernetes_probe(struct instance *instance, struct features *features, cordon_error **error)
{
    const struct policy *policy = instance->policy;
    if (!policy->image)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "name one with --image",
                              "an image is required, because a pod cannot use this machine's programs");
    struct pod *pod = instance->state = arena_alloc(instance->arena, sizeof *pod);
    if (!pod)
        return fail_no_memory(error);
    *pod = (struct pod){
        .kube = {.arena = instance->arena, .cancel_fd = instance->cancel_fd, .choice = kube_choice_of(policy)},
        .lease = NO_LEASE,
        .name = arena_format(instance->arena, POD_PREFIX "%s", instance->id)};
    if (!pod_template_read(instance->arena, policy, &pod->template, error) || !kube_connect(&pod->kube, error) ||
        !init_map_look_up(&pod->init_map, &pod->kube, error) || (pod->template && !check_template(instance, error)))
        return false;
    log_debug(instance->log, "the cluster is %s, from %s, and the namespace is %s", pod->kube.config.server,
              pod->kube.config.origin, pod->kube.config.namespace);

    *features = (struct features){
        .is_isolated = true,
        .is_remote = true,
        DECLARED_FEATURES,
        .lacks_ptrace = true,
        .may_filter_sockets = true,
        .has_image_accounts = true,
        .memory = LEVEL_ENFORCED,
        .cpus = LEVEL_ENFORCED,
        .cpu_shares = LEVEL_ENFORCED,
        .pids = LEVEL_SUPERVISED,
        .cpu_time = LEVEL_SUPERVISED,
        .disk = LEVEL_SUPERVISED,
        .landlock = policy->runtime ? 0 : landlock_version(),
        .own_uid = choose_uid(instance, pod->template),
    };
    return true;
}

static bool is_refusal(long status)
{
    return status >= 400 && status < 500;
}

/*
 * Without the runtime's seccomp profile, cordon-init can make a network namespace, and its own filter names each call
 * that it refuses. So that profile is asked for only once the namespace has refused a pod that has none.
 */
static bool create_pod(struct pod *pod, json_object *request, json_object **created, cordon_error **error)
{
    struct kube *kube = &pod->kube;
    auto_kube_call struct kube_call post = {
        .purpose = "create the pod",
        .method = "POST",
        .path = arena_format(kube->arena, "/api/v1/namespaces/%s/pods?fieldValidation=Strict", kube->config.namespace),
        .json = request,
        .grace = CREATE_GRACE};
    if (!arena_check(kube->arena, error))
        return false;
    pod->may_exist = true;
    if (!kube_call(kube, &post, error))
        return false;
    pod->may_exist = !is_refusal(post.status);
    if (!pod->may_exist && strcasestr(kube_call_message(&post), "seccomp") && pod_spec_add_profile(request))
        return create_pod(pod, request, created, error);
    if (!kube_call_succeeded(&post, error)) {
        pod_explain_refusal(kube, post.status, error);
        return false;
    }
    *created = json_object_get(post.reply);
    pod->has_sidecar = pod_spec_has_sidecar(request, *created);
    return pod_spec_check_admitted(request, *created, error);
}

/* Leaves the link greeted. */
static bool start_pod(struct instance *instance, const struct plan *plan, bool as_image_user, cordon_error **error)
{
    struct pod *pod = instance->state;
    auto_json json_object *request = describe_pod(instance, plan, error);
    auto_json json_object *created = NULL;
    if (!request || !lease_take(&pod->lease, instance->arena, &instance->policy->caller, instance->id, error) ||
        !pod_files_prepare(&pod->files, instance, plan, pod->lease.folder, error) ||
        !pod_files_add_to_spec(&pod->files, json_get(request, "spec"), error))
        return false;
    if (as_image_user && !pod_spec_leave_user_to_image(request))
        return fail_no_memory(error);
    if (!init_map_provide(&pod->init_map, &pod->kube, error) ||
        !pod_record_take(&pod->record, &pod->kube, pod->name, error) || !create_pod(pod, request, &created, error) ||
        !pod_wait_running(&pod->kube, created, &pod->running, error))
        return false;
    log_debug(instance->log, "the pod %s runs", pod->name);
    if (!pod_link_open(&pod->stream, &pod->kube, pod->name, pod->lease.folder, &instance->link, error)) {
        pod_explain_refusal(&pod->kube, pod->stream.exec.status, error);
        return false;
    }
    instance->link.has_sidecar = pod->has_sidecar;
    return true;
}

/* The closed link has ended the commands already, so nothing waits for the node. */
static bool delete_pod(struct pod *pod, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_kube_call struct kube_call call = {.purpose = "delete the pod",
                                            .method = "DELETE",
                                            .path = arena_format(&arena,
                                                                 "/api/v1/namespaces/%s/pods/%s?gracePeriodSeconds=0",
                                                                 pod->kube.config.namespace, pod->name),
                                            .timeout = DELETE_TIMEOUT};
    return arena_check(&arena, error) && kube_call(&pod->kube, &call, error) &&
           (call.status == 404 || kube_call_succeeded(&call, error));
}

/* Undoes start_pod, however far it came. */
static void end_pod(struct instance *instance)
{
    struct pod *pod = instance->state;
    link_close(&instance->link);
    pod_link_close(&pod->stream);
    pod_files_close(&pod->files);
    auto_error cordon_error *problem = NULL;
    pod->kube.cancel_fd = -1;
    bool is_gone = !pod->may_exist || delete_pod(pod, &problem);
    pod->kube.cancel_fd = instance->cancel_fd;
    if (!is_gone)
        log_warning(instance->log, "%s; if %s remains, `cordon gc` removes it", cordon_error_message(problem),
                    pod->name);
    pod_record_release(&pod->record, is_gone);
    lease_release(&pod->lease);
    instance->link = NO_LINK;
    pod->stream = (struct pod_link){0};
    pod->files = (struct pod_files){0};
    pod->record = (struct pod_record){0};
    pod->lease = NO_LEASE;
    pod->may_exist = false;
}

/*
 * A cluster shows an image's user and accounts only from inside a pod, whose files have an owner by then. So the first
 * pod is made on a guess, which is right for root and for a number, and is replaced if that was wrong.
 */
static bool start_with_accounts(struct instance *instance, const struct plan *given, cordon_error **error)
{
    struct pod *pod = instance->state;
    const char *user = instance->policy->user;
    struct plan *plan = arena_alloc(instance->arena, sizeof *plan);
    if (!plan)
        return fail_no_memory(error);
    *plan = *given;
    struct account account;
    if (user && account_find(instance->arena, NULL, NULL, user, &account, NULL)) {
        plan->uid = account.uid;
        plan->gid = account.gid;
    }
    instance->image_config = &pod->image;
    if (!start_pod(instance, plan, !user, error) ||
        !pod_image_inspect(instance->arena, &instance->link, user, &pod->image, &account, error))
        return false;
    if (account.uid == plan->uid && !pod->image.user)
        return true;
    end_pod(instance);
    plan->uid = account.uid;
    plan->gid = account.gid;
    pod->name = arena_format(instance->arena, "%s-2", pod->name);
    return start_pod(instance, plan, false, error);
}

static bool confirm_limits(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    struct pod *pod = instance->state;
    struct limits limits = pod_spec_limits(plan);
    struct cgroup_files files = link_cgroup(&instance->link, 0);
    pod->cgroup_version = files.version = cgroup_version(&files);
    return cgroup_confirm(&files, &limits, limits.memory && link_machine_has_swap(&instance->link), error);
}

/* It has a client of its own, since another thread may be copying the pod's. */
static void explain_loss(struct instance *instance)
{
    struct pod *pod = instance->state;
    auto_arena struct arena arena = {0};
    struct kube kube = {.arena = &arena, .cancel_fd = -1, .choice = pod->kube.choice};
    pod->is_explained = true;
    if (kube_connect_like(&kube, &pod->kube, NULL))
        pod->ran_out_of_memory = pod_explain_loss(&kube, pod->running, pod->stream.exec.has_ended, &instance->loss);
    kube_close(&kube);
}

static bool kubernetes_open(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    struct pod *pod = instance->state;
    if (plan->devices.count)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave out that permission, and ask for it in --pod-template",
                              "a pod cannot reach this machine's %s", plan->devices.items[0].source);
    bool is_started =
        plan->has_root_inside ? start_with_accounts(instance, plan, error) : start_pod(instance, plan, false, error);
    pod->is_open = is_started && confirm_limits(instance, plan, error) &&
                   pod_files_confirm(&pod->files, &instance->link, error) &&
                   pod_files_upload(&pod->files, &pod->kube, pod->name, error);
    /* The API server may tell of a deleted pod before its link ends. */
    if (!pod->is_open && error && pod->running &&
        (pod_link_is_lost(&pod->stream) || strstr(cordon_error_message(*error), "404: pods"))) {
        explain_loss(instance);
        if (instance->loss)
            error_clear(error);
        error_move(error, &instance->loss);
        if (!pod->ran_out_of_memory)
            error_mark_retryable(error);
    }
    return pod->is_open;
}

static void kubernetes_measure(struct instance *instance, struct usage *usage)
{
    struct pod *pod = instance->state;
    if (!pod || !pod->is_open || pod->is_explained)
        return;
    struct usage seen = {0};
    if (instance->link.fd >= 0) {
        bool has_cgroup = link_cgroup_measure(&instance->link, pod->cgroup_version, usage);
        if (link_survey(&instance->link, &seen, NULL)) {
            usage->refused_forks =
                seen.refused_forks > usage->refused_forks ? seen.refused_forks : usage->refused_forks;
            usage->cpu_time = has_cgroup ? usage->cpu_time : seen.cpu_time;
            return;
        }
    }
    /* With version 2 of cgroups, a node kills the whole container when one process passes the limit. */
    if (pod_link_is_lost(&pod->stream))
        explain_loss(instance);
    usage->memory_kills += pod->ran_out_of_memory;
}

static bool kubernetes_download(struct instance *instance, cordon_error **error)
{
    struct pod *pod = instance->state;
    if (!pod)
        return true;
    bool is_staged = instance->policy->stage || instance->policy->atomic;
    pod->files.upload.is_cut_short = pod->is_explained && !pod->ran_out_of_memory && !is_staged;
    return pod_files_download(&pod->files, instance->cancel_fd, error);
}

static bool kubernetes_update_stage(struct instance *instance, cordon_error **error)
{
    struct pod *pod = instance->state;
    return pod_files_update_stage(&pod->files, instance->cancel_fd, error);
}

static bool kubernetes_snapshot(struct instance *instance, const char *name, cordon_error **error)
{
    (void)instance;
    (void)name;
    return fail_with_hint(error, ERROR_UNSUPPORTED,
                          "take the snapshot with --backend native or docker, and push it to the cluster's registry",
                          "Kubernetes has no way to store a pod's root as an image");
}

static void kubernetes_close(struct instance *instance)
{
    struct pod *pod = instance->state;
    error_clear(&instance->loss);
    if (!pod)
        return;
    end_pod(instance);
    kube_close(&pod->kube);
    buffer_free(&pod->init_map.program);
    json_object_put(pod->template);
    json_object_put(pod->running);
    instance->state = NULL;
}

const struct backend kubernetes_backend = {
    .name = "kubernetes",
    .declared = {DECLARED_FEATURES},
    .probe = kubernetes_probe,
    .open = kubernetes_open,
    .measure = kubernetes_measure,
    .download = kubernetes_download,
    .update_stage = kubernetes_update_stage,
    .snapshot = kubernetes_snapshot,
    .close = kubernetes_close,
    .collect = kubernetes_collect,
};
