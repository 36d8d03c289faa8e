/*
 * An engine cannot mount part of a volume, but it can bind any path of its own machine. So the files go into the
 * anonymous volume of a holder, and the real container binds them from where that volume lies. It also takes the volume
 * itself, read-only, and so is its last user: the engine removes both when the attach stream ends.
 */
#include "backend/docker/remote.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#define INSIDE_STORE "/.cordon-store"
#define GREETING_TIMEOUT (30 * SECOND)
#define COPY_TIMEOUT (300 * SECOND)
#define GROWTH_LIMIT ((uint64_t)16 << 30)

bool remote_check(const struct policy *policy, const struct engine_address *address, cordon_error **error)
{
    return policy->image ||
           fail_with_hint(error, ERROR_UNSUPPORTED, "name one with --image, or use --backend native",
                          "an image is required, because the engine at %s cannot use this machine's programs",
                          address->url);
}

static int open_spool(const struct remote *remote, cordon_error **error)
{
    char path[PATH_MAX];
    int fd = text_format(path, sizeof path, "%s/spool-XXXXXX", remote->folder) ? mkostemp(path, O_CLOEXEC) : -1;
    if (fd < 0)
        error_set_errno(error, "cannot make a file in %s", remote->folder);
    else
        unlink(path);
    return fd;
}

static bool create_holder(struct remote *remote, const struct spec *spec, cordon_error **error)
{
    struct spec bare = *spec;
    bare.layout = &(struct layout){0};
    auto_json json_object *request = spec_to_json(remote->upload.arena, &bare);
    bool failed = !request;
    json_put_object(&failed, json_put_object(&failed, request, "Volumes"), INSIDE_STORE);
    return failed ? fail_no_memory(error) : container_create(&remote->holder, request, NULL, error);
}

/* Where the store lies on the engine's machine. */
static const char *locate_store(struct remote *remote, cordon_error **error)
{
    struct engine *engine = remote->holder.engine;
    auto_call struct call look = {.purpose = "find the container's volume",
                                  .method = "GET",
                                  .path = arena_format(engine->arena, "/containers/%s/json", remote->holder.name)};
    if (!engine_call(engine, &look, error) || !call_succeeded(&look, error))
        return NULL;
    json_object *mounts = json_get(look.reply, "Mounts");
    for (size_t i = 0; i < json_length(mounts); i++) {
        const char *target = json_get_text(json_object_array_get_idx(mounts, i), "Destination");
        const char *source = json_get_text(json_object_array_get_idx(mounts, i), "Source");
        if (target && source && source[0] == '/' && text_equal(target, INSIDE_STORE))
            return arena_copy(engine->arena, source);
    }
    error_set(error, ERROR_UNSUPPORTED, "the engine does not say where it keeps a volume");
    error_hint(error, "use an engine whose default volume driver is local");
    return NULL;
}

static const char *upload_files(struct remote *remote, const struct spec *spec, cordon_error **error)
{
    struct engine *engine = remote->holder.engine;
    auto_close int spool = open_spool(remote, error);
    if (spool < 0 || !upload_pack(&remote->upload, spool, error) || !create_holder(remote, spec, error))
        return NULL;
    auto_call struct call put = {
        .purpose = "copy the files in",
        .method = "PUT",
        .path = arena_format(engine->arena, "/containers/%s/archive?path=" INSIDE_STORE, remote->holder.name),
        .file = &(struct call_file){.fd = spool, .limit = (uint64_t)lseek(spool, 0, SEEK_END)},
        .timeout = COPY_TIMEOUT};
    return engine_call(engine, &put, error) && call_succeeded(&put, error) ? locate_store(remote, error) : NULL;
}

static bool create(struct remote *remote, struct container *container, const struct spec *spec, const char *store,
                   cordon_error **error)
{
    struct arena *arena = remote->upload.arena;
    struct layout there = {0};
    list_each (mount, &remote->layout.mounts) {
        struct mount moved = *mount;
        if (mount->kind == MOUNT_BIND)
            moved.source = path_join(arena, store, upload_locate(&remote->upload, mount));
        list_add(arena, &there.mounts, moved);
    }
    struct spec streamed = *spec;
    streamed.layout = &there;
    streamed.holder = remote->holder.name;
    auto_json json_object *request = spec_to_json(arena, &streamed);
    return request ? container_create(container, request, NULL, error) : fail_no_memory(error);
}

bool remote_launch(struct remote *remote, struct instance *instance, struct container *container,
                   const struct spec *spec, const char *folder, cordon_error **error)
{
    struct engine *engine = container->engine;
    list_each (device, &spec->plan->devices)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave out that permission, or use a local engine",
                              "a remote engine cannot reach this machine's %s", device->source);
    list_each (mount, &spec->layout->mounts)
        if (mount->upper) {
            error_set(error, ERROR_UNSUPPORTED, "a remote engine cannot use a stage that is kept as an overlay");
            error_hint(error, "apply or discard it first, or name a new stage");
            error_set_cause(error, CAUSE_NO_OVERLAY);
            return false;
        }
    remote->folder = folder;
    remote->layout = *spec->layout;
    remote->upload = (struct upload){instance->arena, spec->plan, &remote->layout.mounts, instance->cancel_fd,
                                     .caller_is_root_inside = spec->traits->is_rootless};
    remote->holder = (struct container){engine, .name = arena_format(instance->arena, "%s-files", container->name)};
    const char *store = upload_files(remote, spec, error);
    auto_call struct call start = {.purpose = "start the container",
                                   .method = "POST",
                                   .path = arena_format(instance->arena, "/containers/%s/start", container->name),
                                   .grace = CHANGE_GRACE};
    if (!store || !create(remote, container, spec, store, error) || !container_remove(&remote->holder, error) ||
        !attach_open(&remote->attach, engine, container->name, error) || !engine_call(engine, &start, error) ||
        !call_succeeded(&start, error))
        return false;
    int link = attach_bridge(&remote->attach, folder, error);
    if (link < 0)
        return false;
    remote->is_open = container->has_connected =
        link_greet(&instance->link, link, deadline_in(GREETING_TIMEOUT), error);
    if (remote->is_open)
        return true;
    attach_close(&remote->attach);
    char *said = remote->attach.stderr_tail;
    said[strcspn(said, "\n")] = '\0';
    error_prefix(error, "cordon-init did not start%s%s", said[0] ? ": " : "", said);
    error_hint(error,
               "the engine's machine must run this one's kind of program, and the limits must leave room to start");
    if (!said[0])
        error_mark_retryable(error);
    return false;
}

static bool is_writable(const struct remote *remote, const struct upload_part *part)
{
    list_each (mount, &remote->layout.mounts)
        if (mount->kind == MOUNT_BIND && mount->writable && path_within(mount->source, part->mount->source) &&
            path_within(mount->target, part->mount->target))
            return true;
    return false;
}

static bool download_part(struct remote *remote, struct instance *instance, const struct container *container,
                          struct upload_part *part, cordon_error **error)
{
    auto_close int spool = open_spool(remote, error);
    auto_arena struct arena scratch = {0};
    struct call_file file = {.fd = spool, .limit = GROWTH_LIMIT};
    list_each (sent, &part->manifest)
        file.limit += sent->entry.size;
    auto_call struct call download = {.purpose = "copy the files out",
                                      .method = "GET",
                                      .path =
                                          arena_format(&scratch, "/containers/%s/archive?path=%s/%zu", container->name,
                                                       INSIDE_STORE, (size_t)(part - remote->upload.parts.items)),
                                      .file = &file,
                                      .timeout = COPY_TIMEOUT};
    if (spool >= 0 && engine_call(container->engine, &download, error) && call_succeeded(&download, error) &&
        download_apply(&remote->upload, part, spool, instance->id, instance->log, error))
        return true;
    error_prefix(error, "the changes to %s were not brought back", part->mount->source);
    return false;
}

bool remote_download(struct remote *remote, struct instance *instance, const struct container *container,
                     cordon_error **error)
{
    bool ok = true;
    list_each (part, &remote->upload.parts) {
        auto_error cordon_error *cause = NULL;
        if (remote->is_open && is_writable(remote, part) && !download_part(remote, instance, container, part, &cause))
            ok = false;
        error_move(error, &cause);
    }
    remote->is_open = false;
    return ok;
}

bool remote_update_stage(struct remote *remote, struct instance *instance, const struct container *container,
                         cordon_error **error)
{
    list_each (part, &remote->upload.parts)
        if (remote->is_open && text_equal(part->mount->target, remote->upload.plan->workspace))
            return download_part(remote, instance, container, part, error) &&
                   part_renew(&remote->upload, part, &remote->renewed, error);
    return true;
}

void remote_close(struct remote *remote)
{
    arena_free(&remote->renewed);
    attach_close(&remote->attach);
    container_remove(&remote->holder, NULL);
}
