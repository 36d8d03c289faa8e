#include "sandbox/stamp.h"

#include "backend/backend.h"
#include "base/clock.h"
#include "base/compat.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "storage/entry.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#define STAMP_LIMIT ((size_t)64 << 20)
#define FILE_CLOCK_TICK (11 * MILLISECOND)

#define put_numbers(out, ...)                                                                                          \
    buffer_append(out, (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))
#define put_texts(out, ...)                                                                                            \
    put_each(out, (const char *const[]){__VA_ARGS__}, sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))

static void put_each(struct buffer *out, const char *const *texts, size_t count)
{
    put_numbers(out, count);
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(out, texts[i] ? "+" : "-");
        if (texts[i])
            buffer_append(out, texts[i], strlen(texts[i]) + 1);
    }
}

static void put_strings(struct buffer *out, const struct strings *list)
{
    put_each(out, list->items, list->count);
}

/* Which file it is, and for a plain one, which version of it. Returns whether it is a folder. */
static bool put_status(struct buffer *out, int folder, const char *path, int flags, bool may_grow)
{
    struct statx status = {0};
    if (statx(folder, path, flags, STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        status = (struct statx){0};
    put_numbers(out, status.stx_dev_major, status.stx_dev_minor, status.stx_ino, status.stx_mode, status.stx_uid,
                status.stx_gid, (uint64_t)status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    if ((S_ISREG(status.stx_mode) || S_ISLNK(status.stx_mode)) && !may_grow)
        put_numbers(out, status.stx_size, (uint64_t)status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec);
    return S_ISDIR(status.stx_mode);
}

static bool is_audit_log(const struct policy *policy, const char *path)
{
    return policy->audit && text_equal(path, policy->audit);
}

static void put_file(struct buffer *out, const struct policy *policy, const char *path)
{
    put_texts(out, path);
    if (path)
        put_status(out, AT_FDCWD, path, 0, is_audit_log(policy, path));
}

static void put_files(struct buffer *out, const struct policy *policy, const struct strings *paths)
{
    list_each (path, paths)
        put_file(out, policy, *path);
}

/* Everything below a folder, for a sandbox that has a copy of it. */
static void put_tree(struct buffer *out, const struct policy *policy, const char *top)
{
    auto_arena struct arena arena = {0};
    auto_close int root = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct strings pending = {0};
    list_add(&arena, &pending, "");
    while (root >= 0 && pending.count > 0 && !out->failed && !arena.failed) {
        const char *folder = pending.items[--pending.count];
        struct strings names = {0};
        put_numbers(out, entry_list(&arena, root, folder, &names));
        list_each (name, &names) {
            const char *path = entry_path(&arena, folder, *name);
            bool may_grow = policy->audit && is_audit_log(policy, path_join(&arena, top, path));
            put_texts(out, path);
            if (put_status(out, root, path, AT_SYMLINK_NOFOLLOW, may_grow))
                list_add(&arena, &pending, path);
        }
    }
    out->failed |= arena.failed;
}

static bool lies_in_another_bind(const struct plan *plan, const struct mount *mount)
{
    list_each (other, &plan->mounts)
        if (other < mount && other->kind == MOUNT_BIND && path_within(mount->source, other->source))
            return true;
    return false;
}

static void put_rules(struct buffer *out, const struct rules *rules)
{
    put_numbers(out, rules->count);
    list_each (rule, rules)
        put_texts(out, rule->text);
}

static void put_network(struct buffer *out, const struct policy *policy)
{
    const struct network_policy *network = &policy->network;
    put_numbers(out, network->enabled, network->asks, network->allow_private, network->ssh_agent, network->max_sent,
                network->max_received, network->proxy_port, network->publish.count, network->resolve.count,
                network->secrets.count);
    put_rules(out, &network->allow);
    put_rules(out, &network->deny);
    put_texts(out, network->upstream_proxy, network->chain.plain, network->chain.secure);
    put_files(out, policy, &network->upstream_ca);
    list_each (pinned, &network->resolve) {
        put_texts(out, pinned->name);
        buffer_append(out, pinned->address.bytes, sizeof pinned->address.bytes);
    }
    list_each (secret, &network->secrets) {
        put_texts(out, secret->variable, secret->key_id_variable, secret->token_variable, secret->name, secret->prefix);
        put_numbers(out, secret->swap, secret->injection, secret->allow_http, secret->command.count);
        put_rules(out, &secret->hosts);
        put_file(out, policy, secret->file);
    }
}

/* The files that say which engine or cluster a sandbox goes to. */
static void put_contexts(struct buffer *out, const struct policy *policy)
{
    auto_arena struct arena arena = {0};
    struct strings paths = {0};
    const char *home = caller_variable(&policy->caller, "HOME");
    const char *docker = caller_variable(&policy->caller, "DOCKER_CONFIG");
    const char *kube = caller_variable(&policy->caller, "KUBECONFIG");
    bool uses_kubeconfig = backend_declared(policy)->uses_kubeconfig;
    if (!uses_kubeconfig && docker)
        list_add(&arena, &paths, path_join(&arena, docker, "config.json"));
    else if (uses_kubeconfig && kube && kube[0])
        strings_split(&arena, &paths, kube, ":");
    else if (home)
        list_add(&arena, &paths, path_join(&arena, home, uses_kubeconfig ? ".kube/config" : ".docker/config.json"));
    list_each (path, &paths)
        put_file(out, policy, caller_path(&arena, &policy->caller, *path));
    out->failed |= arena.failed;
}

static void put_policy(struct buffer *out, const struct policy *policy)
{
    put_strings(out, &policy->caller.environment);
    put_texts(out, policy->caller.directory, policy->name, policy->image, policy->runtime, policy->user,
              policy->workspace, policy->directory, policy->home, policy->stage);
    put_numbers(out, policy->caller.umask, geteuid(), getegid(), policy->backend, policy->strict, policy->permissions,
                policy->view, policy->access, policy->writable_root, policy->atomic, policy->full_access);
    put_files(out, policy, &policy->files);
    put_file(out, policy, policy->defaults_file);
    put_file(out, policy, policy->audit);
    put_texts(out, policy->kube.context, policy->kube.namespace);
    put_file(out, policy, policy->kube.pod_template);
    put_contexts(out, policy);
    put_network(out, policy);
}

static void put_plan(struct buffer *out, const struct plan *plan)
{
    put_numbers(out, plan->uid, plan->gid, plan->root_shown_as, plan->has_root_inside, plan->root.is_writable,
                plan->inherits_environment, plan->has_proxy, plan->intercepts, plan->confinement, plan->groups.count,
                plan->devices.count, plan->mounts.count, plan->watches.count);
    buffer_append(out, &plan->limits, sizeof plan->limits);
    put_texts(out, plan->workspace, plan->directory, plan->root.directory);
    put_strings(out, &plan->root.layers);
    put_strings(out, &plan->env);
    put_strings(out, &plan->image_wins);
    put_strings(out, &plan->home_links);
    put_strings(out, &plan->warnings);
    list_each (group, &plan->groups)
        put_numbers(out, *group);
    list_each (device, &plan->devices)
        put_file(out, plan->policy, device->source);
    list_each (watch, &plan->watches) {
        put_numbers(out, watch->kind, watch->hides, watch->writable);
        put_texts(out, watch->root, watch->content, watch->submodule);
        put_file(out, plan->policy, watch->path);
    }
}

void stamp_take(struct stamp *stamp, const struct plan *plan, const struct facts *facts)
{
    struct buffer *out = &stamp->bytes;
    buffer_free(out);
    *out = BUFFER_UP_TO(STAMP_LIMIT);
    stamp->features = facts->features;
    put_policy(out, plan->policy);
    put_plan(out, plan);
    put_texts(out, facts->image.id);
    list_each (mount, &plan->mounts) {
        put_numbers(out, mount->kind, mount->is_folder, mount->writable, mount->is_pin, mount->is_system, mount->size);
        put_texts(out, mount->target, mount->content);
        /* A mount is lost when the host replaces the file that it covers. */
        put_file(out, plan->policy, mount->source ? mount->source : mount->target);
        if (facts->features.is_remote && mount->kind == MOUNT_BIND && mount->source &&
            !lies_in_another_bind(plan, mount))
            put_tree(out, plan->policy, mount->source);
    }
}

void stamp_settle(const struct stamp *stamp)
{
    if (stamp->features.is_remote)
        fd_wait(-1, 0, -1, deadline_in(FILE_CLOCK_TICK));
}

bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
    return !a->bytes.failed && !b->bytes.failed && a->bytes.length == b->bytes.length &&
           memcmp(buffer_text(&a->bytes), buffer_text(&b->bytes), a->bytes.length) == 0;
}

void stamp_watch_etc(void *context, const char *folder)
{
    const uint32_t events = IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MODIFY | IN_MOVE;
    struct stamp *stamp = context;
    if (stamp->etc_state == ETC_UNWATCHED)
        stamp->etc_state = watcher_open(&stamp->etc, true) ? ETC_WATCHED : ETC_CHANGED;
    if (stamp->etc_state == ETC_WATCHED && watcher_add(&stamp->etc, folder, events) < 0)
        stamp->etc_state = ETC_CHANGED;
}

bool stamp_etc_is_unchanged(struct stamp *stamp)
{
    char event[sizeof(struct inotify_event) + 2 * (size_t)NAME_MAX];
    if (stamp->etc_state == ETC_WATCHED && watcher_read(&stamp->etc, event, sizeof event) != 0)
        stamp->etc_state = ETC_CHANGED;
    return stamp->etc_state == ETC_WATCHED;
}

void stamp_free(struct stamp *stamp)
{
    if (stamp->etc_state != ETC_UNWATCHED)
        watcher_close(&stamp->etc);
    stamp->etc_state = ETC_UNWATCHED;
    buffer_free(&stamp->bytes);
}
