/*
 * An engine cannot mount part of a volume, but it can bind any path of its own machine. So the files go into the
 * anonymous volume of a holder container, and the real container binds them from where that volume lies. It also takes
 * the volume itself, read-only, and so is its last user: the engine removes both when the attach stream ends.
 */
#include "backend/docker/remote.h"

#include "base/path.h"
#include "base/text.h"
#include "storage/download.h"

#define INSIDE_STORE "/.cordon-store"
#define GREETING_TIMEOUT (30 * SECOND)
#define COPY_TIMEOUT (300 * SECOND)

bool remote_check(const struct policy *policy, const struct engine_address *address, cordon_error **error)
{
    return policy->image ||
           fail_with_hint(error, ERROR_UNSUPPORTED, "name one with --image, or use --backend native",
                          "an image is required, because the engine at %s cannot use this machine's programs",
                          address->url);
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

/* The path of the holder's volume on the engine's machine. */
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
    auto_close int spool = upload_pack(&remote->upload, error);
    if (spool < 0 || !create_holder(remote, spec, error))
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
    list_each (mount, &remote->mounts) {
        struct mount moved = *mount;
        if (mount->kind == MOUNT_BIND)
            moved.source = path_join(arena, store, upload_locate(&remote->upload, mount));
        if (mount->is_pin) {
            moved.target = path_join(arena, INSIDE_STORE, upload_locate(&remote->upload, mount));
            moved.writable = false;
        }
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
    remote->mounts = spec->layout->mounts;
    remote->upload = (struct upload){.arena = instance->arena,
                                     .plan = spec->plan,
                                     .mounts = &remote->mounts,
                                     .log = instance->log,
                                     .id = instance->id,
                                     .spool_folder = folder,
                                     .cancel_fd = instance->cancel_fd,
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

struct source {
    const struct container *container;
    int cancel_fd;
};

/* It has a connection and an arena of its own, so other threads may use the container's meanwhile. */
static bool fetch_archive(void *context, size_t part, int fd, uint64_t limit, cordon_error **error)
{
    const struct source *source = context;
    auto_arena struct arena arena = {0};
    __attribute__((cleanup(engine_close))) struct engine engine = {.arena = &arena, .cancel_fd = source->cancel_fd};
    auto_call struct call get = {
        .purpose = "copy the files out",
        .method = "GET",
        .path = arena_format(&arena, "/containers/%s/archive?path=" INSIDE_STORE "/%zu", source->container->name, part),
        .file = &(struct call_file){.fd = fd, .limit = limit},
        .timeout = COPY_TIMEOUT};
    if (engine_connect_like(&engine, source->container->engine, error) && engine_call(&engine, &get, error) &&
        call_succeeded(&get, error))
        return true;
    if (get.status == 404)
        error_hint(error, "the container is gone, and the changes are lost with it");
    else
        error_set_cause(error, CAUSE_NOT_SAVED);
    return false;
}

bool remote_download(struct remote *remote, const struct container *container, int cancel_fd, cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    bool ok = !remote->is_open ||
              download_changes(&remote->upload, NULL, fetch_archive, &(struct source){container, cancel_fd}, &problem);
    remote->is_open = problem && problem->cause == CAUSE_NOT_SAVED;
    error_move(error, &problem);
    return ok;
}

bool remote_update_stage(struct remote *remote, const struct container *container, int cancel_fd, cordon_error **error)
{
    return !remote->is_open || download_changes(&remote->upload, remote->upload.plan->workspace, fetch_archive,
                                                &(struct source){container, cancel_fd}, error);
}

bool remote_close(struct remote *remote, cordon_error **error)
{
    upload_free(&remote->upload);
    attach_close(&remote->attach);
    return container_remove(&remote->holder, error);
}
