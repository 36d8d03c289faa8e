/* Removes the pods of dead callers, and the ConfigMaps that no pod uses. */
#include "backend/kubernetes/collect.h"

#include "backend/kubernetes/pod_record.h"
#include "backend/kubernetes/pod_status.h"
#include "backend/kubernetes/pod_wait.h"
#include "backend/lease.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "engine/engine.h"
#include "policy/workspace.h"

#include <sys/file.h>
#include <sys/stat.h>

#define NAME_PREFIX "cordon-"
#define CALL_TIMEOUT (10 * SECOND)
#define LIST_LIMIT 250
#define PAGE_LIMIT 1000
#define RECORD_LIMIT 65536
#define DAY_SECONDS 86400
/* A record of a cluster that stays out of reach is dropped in the end. */
#define RECORD_LIFE_SECONDS (7 * DAY_SECONDS)
#define ONLY_METADATA "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

struct orphan {
    const char *name, *record;
    const char *server, *context, *namespace, *workspace;
    struct strings writable;
    bool is_stale, is_tried;
};

struct orphans LIST_OF(struct orphan);

/* Of one namespace. */
struct sweep {
    struct instance *instance;
    struct kube kube;
    bool only_if_due;
    bool is_asked; /* the caller named this namespace, so other callers' finished pods go too */
    struct strings used_maps;
    size_t *removed;
};

static bool is_cordons(json_object *object)
{
    json_object *metadata = json_get(object, "metadata");
    return text_equal(pod_text(json_get(metadata, "labels"), POD_LABEL_KEY), POD_LABEL_VALUE) &&
           text_after(pod_name(object), NAME_PREFIX);
}

/* Not another that has taken its name since it was looked at. */
static bool remove_object(struct sweep *sweep, const char *kind, json_object *object, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    bool failed = false;
    auto_json json_object *options = json_object_new_object();
    json_put_number(&failed, options, "gracePeriodSeconds", 0);
    json_put_text(&failed, json_put_object(&failed, options, "preconditions"), "uid",
                  pod_text(json_get(object, "metadata"), "uid"));
    auto_kube_call struct kube_call call = {.purpose = arena_format(&arena, "remove %s", pod_name(object)),
                                            .method = "DELETE",
                                            .path = arena_format(&arena, "/api/v1/namespaces/%s/%s/%s",
                                                                 sweep->kube.config.namespace, kind,
                                                                 url_escape(&arena, pod_name(object), "")),
                                            .json = options,
                                            .timeout = CALL_TIMEOUT};
    if (!options || failed || !arena_check(&arena, error))
        return fail_no_memory(error);
    if (!kube_call(&sweep->kube, &call, error))
        return false;
    if (call.status == 404 || call.status == 409)
        return true;
    if (!kube_call_succeeded(&call, error)) {
        pod_explain_refusal(&sweep->kube, call.status, error);
        return false;
    }
    ++*sweep->removed;
    return true;
}

typedef bool visitor(struct sweep *sweep, json_object *object, cordon_error **error);

static bool visit_all(struct sweep *sweep, const char *kind, const char *accept, visitor *visit, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *next = "";
    for (size_t page = 0; page < PAGE_LIMIT; page++) {
        auto_kube_call struct kube_call list = {
            .purpose = arena_format(&arena, "list %s", kind),
            .method = "GET",
            .path = arena_format(&arena, "/api/v1/namespaces/%s/%s?limit=%d&continue=%s", sweep->kube.config.namespace,
                                 kind, LIST_LIMIT, next),
            .accept = accept};
        if (!arena_check(&arena, error) || !kube_call(&sweep->kube, &list, error) ||
            !kube_call_succeeded(&list, error)) {
            pod_explain_refusal(&sweep->kube, list.status, error);
            return false;
        }
        json_object *items = json_get(list.reply, "items");
        for (size_t i = 0; i < json_length(items); i++)
            if (!visit(sweep, json_object_array_get_idx(items, i), error))
                return false;
        next = url_escape(&arena, pod_text(json_get(list.reply, "metadata"), "continue"), "");
        if (!next[0])
            return arena_check(&arena, error) && arena_check(sweep->kube.arena, error);
    }
    return fail(error, ERROR_PROTOCOL, "the namespace has more than %d %s", LIST_LIMIT * PAGE_LIMIT, kind);
}

static bool is_older_than(const char *stamp, int64_t seconds)
{
    struct tm parts = {0};
    return stamp && strptime(stamp, "%Y-%m-%dT%H:%M:%SZ", &parts) && time(NULL) - timegm(&parts) >= seconds;
}

/* Whoever its caller is, that caller has had the time to read why it ended, or has given up waiting for its start. */
static bool is_abandoned(const struct sweep *sweep, json_object *pod)
{
    const char *created = json_get_text(json_get(pod, "metadata"), "creationTimestamp");
    const char *ended = json_get_text(pod_container_state(pod, "terminated"), "finishedAt");
    if (pod_has_finished(pod))
        return is_older_than(ended ? ended : created, sweep->instance->policy->orphan_threshold / SECOND);
    return text_equal(pod_text(json_get(pod, "status"), "phase"), "Pending") && is_older_than(created, DAY_SECONDS);
}

static bool visit_pod(struct sweep *sweep, json_object *pod, cordon_error **error)
{
    if (sweep->is_asked && is_cordons(pod) && is_abandoned(sweep, pod))
        return remove_object(sweep, "pods", pod, error);
    json_object *volumes = json_get(json_get(pod, "spec"), "volumes");
    for (size_t i = 0; i < json_length(volumes); i++) {
        const char *map = json_get_text(json_get(json_object_array_get_idx(volumes, i), "configMap"), "name");
        if (map && text_after(map, NAME_PREFIX))
            strings_add_once(sweep->kube.arena, &sweep->used_maps, map);
    }
    return true;
}

/* A run that comes to use it at this very moment is retried, and makes it again. */
static bool visit_map(struct sweep *sweep, json_object *map, cordon_error **error)
{
    return !is_cordons(map) || strings_contain(&sweep->used_maps, pod_name(map)) ||
           remove_object(sweep, "configmaps", map, error);
}

static bool remove_orphan(struct sweep *sweep, const struct orphan *orphan, cordon_error **error)
{
    auto_json json_object *pod = NULL;
    auto_error cordon_error *cause = NULL;
    if (!pod_fetch(&sweep->kube, orphan->name, CALL_TIMEOUT, &pod, &cause) &&
        (!cause || cause->code != ERROR_NOT_FOUND)) {
        error_move(error, &cause);
        return false;
    }
    if (is_cordons(pod) && !remove_object(sweep, "pods", pod, error))
        return false;
    unlink(orphan->record);
    return true;
}

static bool is_in(const struct orphan *orphan, const char *server, const char *namespace)
{
    return text_equal(orphan->server, server) && text_equal(orphan->namespace, namespace);
}

/* A command may have changed a kubeconfig in the workspace here, or in the dead run's, so neither is trusted. */
static bool connect_for(struct sweep *sweep, const struct orphan *orphan, cordon_error **error)
{
    const struct policy *policy = sweep->instance->policy;
    const struct caller *caller = &policy->caller;
    struct kube *kube = &sweep->kube;
    *kube = (struct kube){
        .arena = sweep->instance->arena, .cancel_fd = sweep->instance->cancel_fd, .choice = kube_choice_of(policy)};
    if (!sweep->only_if_due && caller->directory)
        kube->choice.workspace = workspace_find(kube->arena, caller, caller->directory, NULL);
    if (!orphan)
        return kube_connect(kube, error);
    struct kube_config as_seen_here = {0};
    kube->choice.context = orphan->context;
    kube->choice.namespace = orphan->namespace;
    if (!kube_config_load(kube->arena, &kube->choice, &as_seen_here, error))
        return false;
    if (!text_equal(orphan->server, as_seen_here.server))
        return fail(error, ERROR_NOT_FOUND, "the kubeconfig now leads to %s", as_seen_here.server);
    kube->choice.workspace = orphan->workspace;
    kube->choice.writable = &orphan->writable;
    return kube_connect(kube, error);
}

/* The namespace of this orphan, or the policy's for NULL. */
static bool sweep_namespace(struct sweep sweep, const struct orphan *first, struct orphans *orphans,
                            cordon_error **error)
{
    struct kube *kube = &sweep.kube;
    sweep.is_asked = !first;
    bool ok = connect_for(&sweep, first, error);
    list_each (orphan, orphans) {
        if (ok && !orphan->is_tried && is_in(orphan, kube->config.server, kube->config.namespace)) {
            orphan->is_tried = true;
            ok = remove_orphan(&sweep, orphan, error);
        }
    }
    /* Listing every pod would hold up the run that this sweep rides on. */
    if (ok && !sweep.only_if_due)
        ok = visit_all(&sweep, "pods", NULL, visit_pod, error) &&
             visit_all(&sweep, "configmaps", ONLY_METADATA, visit_map, error);
    kube_close(kube);
    return ok;
}

/* A record that is locked has a live caller. One of a later version is left for that version. */
static void find_orphans(struct arena *arena, const struct caller *caller, struct orphans *orphans)
{
    const char *state = place_state(arena, caller);
    const char *folder = state ? path_join(arena, state, POD_RECORDS) : NULL;
    auto_dir DIR *dir = folder ? opendir(folder) : NULL;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (!text_after(entry->d_name, NAME_PREFIX))
            continue;
        auto_close int fd = openat(dirfd(dir), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        auto_buffer struct buffer bytes = BUFFER_UP_TO(RECORD_LIMIT);
        struct stat status;
        if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) != 0 || fstat(fd, &status) != 0 || status.st_nlink == 0 ||
            !file_read_fd(fd, &bytes))
            continue;
        auto_json json_object *record = json_parse(buffer_text(&bytes), bytes.length);
        const char *context = json_get_text(record, "context");
        const char *workspace = json_get_text(record, "workspace");
        json_object *folders = json_get(record, "writable");
        struct strings writable = {0};
        for (size_t i = 0; i < json_length(folders); i++)
            if (json_object_is_type(json_object_array_get_idx(folders, i), json_type_string))
                strings_add(arena, &writable, json_object_get_string(json_object_array_get_idx(folders, i)));
        if (json_get_number(record, "version") == POD_RECORD_VERSION)
            list_add(arena, orphans,
                     (struct orphan){.name = arena_copy(arena, entry->d_name),
                                     .record = path_join(arena, folder, entry->d_name),
                                     .server = arena_copy(arena, pod_text(record, "server")),
                                     .context = context ? arena_copy(arena, context) : NULL,
                                     .namespace = arena_copy(arena, pod_text(record, "namespace")),
                                     .workspace = workspace ? arena_copy(arena, workspace) : NULL,
                                     .writable = writable,
                                     .is_stale = time(NULL) - status.st_mtime > RECORD_LIFE_SECONDS});
    }
}

/* Leaves the rest of a namespace that is out of reach for another time. */
static void give_up(const struct orphan *first, struct orphans *orphans, const struct log *log,
                    const cordon_error *cause)
{
    log_warning(log,
                "pods may be left in the namespace %s of %s: %s; run 'cordon gc --backend kubernetes "
                "--kube-namespace %s' with that cluster's context",
                first->namespace, first->server, cordon_error_message(cause), first->namespace);
    list_each (orphan, orphans) {
        if (!is_in(orphan, first->server, first->namespace))
            continue;
        orphan->is_tried = true;
        if (orphan->is_stale)
            unlink(orphan->record);
    }
}

bool kubernetes_collect(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error)
{
    const struct policy *policy = instance->policy;
    struct orphans orphans = {0};
    if (only_if_due && !task_is_due(instance->arena, &policy->caller, "kubernetes-reaper", policy->reaper_interval))
        return true;
    find_orphans(instance->arena, &policy->caller, &orphans);
    if (!arena_check(instance->arena, error))
        return false;
    struct sweep sweep = {instance, .only_if_due = only_if_due, .removed = removed};
    /* A run sweeps only the namespace that it uses. */
    if (only_if_due)
        return orphans.count == 0 || sweep_namespace(sweep, NULL, &orphans, error);
    if (policy->backend == BACKEND_KUBERNETES && !sweep_namespace(sweep, NULL, &orphans, error))
        return false;
    list_each (orphan, &orphans) {
        auto_error cordon_error *cause = NULL;
        if (!orphan->is_tried && !sweep_namespace(sweep, orphan, &orphans, &cause) && cause)
            give_up(orphan, &orphans, instance->log, cause);
    }
    return true;
}
