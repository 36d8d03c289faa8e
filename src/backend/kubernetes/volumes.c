/*
 * The part of a pod's spec that files.h adds. A kubelet makes a missing subPath as a folder of root's. It starts
 * containers in order, though, and waits for each one's postStart hook. So the store's container makes them all first.
 */
#include "backend/kubernetes/files.h"

#include "backend/docker/layout.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/store.h"

#define STORE_VOLUME "cordon-store"
#define SCRATCH_TOP "top" /* the volume's own top belongs to root, and has a fixed mode */

struct builder {
    const struct pod_files *files;
    struct arena *arena;
    bool failed;
    json_object *volumes, *sandbox_mounts, *store_mounts, *store_command;
    struct strings views; /* the parts that are mounted in PINS */
};

static json_object *array_in(bool *failed, json_object *parent, const char *key)
{
    json_object *array = json_get(parent, key);
    return json_object_is_type(array, json_type_array) ? array : json_put_array(failed, parent, key);
}

static const char *scratch_volume(const struct builder *builder, const struct mount *mount)
{
    return arena_format(builder->arena, "cordon-scratch-%zu", (size_t)(mount - builder->files->mounts.items));
}

/* Where the mount's files lie in the store. */
static const char *place_of(const struct builder *builder, const struct mount *mount)
{
    if (mount->kind == MOUNT_SCRATCH)
        return arena_format(builder->arena, "%s/" SCRATCH_TOP, scratch_volume(builder, mount));
    const char *place = upload_locate(&builder->files->upload, mount);
    return text_ends_with(place, "/") ? arena_copy_bytes(builder->arena, place, strlen(place) - 1) : place;
}

/* Kubernetes expands $(NAME) in a command, and takes $$ for $. */
static void add_node(struct builder *builder, mode_t mode, const char *path)
{
    const struct plan *plan = builder->files->upload.plan;
    auto_buffer struct buffer word = BUFFER_UP_TO(4 * (size_t)PATH_MAX);
    buffer_format(&word, STORE_NODE_FORMAT, mode, plan->uid, plan->gid, "");
    for (; *path; path++)
        buffer_append(&word, *path == '$' ? "$$" : path, *path == '$' ? 2 : 1);
    builder->failed |= word.failed;
    json_put_text(&builder->failed, builder->store_command, NULL, buffer_text(&word));
}

static json_object *put_mount(bool *failed, json_object *mounts, const char *volume, const char *path)
{
    json_object *mount = json_put_object(failed, mounts, NULL);
    json_put_text(failed, mount, "name", volume);
    json_put_text(failed, mount, "mountPath", path);
    return mount;
}

/* The store's container mounts every volume. Returns the emptyDir. */
static json_object *add_volume(struct builder *builder, const char *name, const char *path)
{
    json_object *volume = json_put_object(&builder->failed, builder->volumes, NULL);
    json_put_text(&builder->failed, volume, "name", name);
    put_mount(&builder->failed, builder->store_mounts, name, path);
    return json_put_object(&builder->failed, volume, "emptyDir");
}

static void add_mount(struct builder *builder, const struct mount *mount)
{
    bool *failed = &builder->failed;
    bool is_scratch = mount->kind == MOUNT_SCRATCH;
    const char *volume = is_scratch ? scratch_volume(builder, mount) : STORE_VOLUME;
    if (is_scratch) {
        json_object *space = add_volume(builder, volume, path_join(builder->arena, STORE_FOLDER, volume));
        json_put_text(failed, space, "medium", "Memory");
        if (mount->size)
            json_put_text(failed, space, "sizeLimit", arena_format(builder->arena, "%" PRIu64, mount->size));
    }
    json_object *entry = put_mount(failed, builder->sandbox_mounts, volume, mount->target);
    json_put_text(failed, entry, "subPath", is_scratch ? SCRATCH_TOP : place_of(builder, mount));
    json_put_bool(failed, entry, "readOnly", !is_scratch && !mount->writable);

    struct stat status;
    bool is_file = !is_scratch && stat(mount->source, &status) == 0 && !S_ISDIR(status.st_mode);
    mode_t mode = is_file ? S_IFREG | 0644 : S_IFDIR | 0755;
    add_node(builder, is_scratch ? S_IFDIR | scratch_mode(builder->files->upload.plan, mount) : mode,
             place_of(builder, mount));
    const struct mount *around = NULL;
    for (const struct mount *other = builder->files->mounts.items; other < mount; other++)
        if (path_within(mount->target, other->target))
            around = other;
    if (around)
        add_node(builder, mode,
                 arena_format(builder->arena, "%s/%s", place_of(builder, around),
                              path_below(mount->target, around->target)));
}

static void add_view(struct builder *builder, const char *place)
{
    json_object *entry =
        put_mount(&builder->failed, builder->sandbox_mounts, STORE_VOLUME, path_join(builder->arena, PINS, place));
    json_put_text(&builder->failed, entry, "subPath", place);
    json_put_bool(&builder->failed, entry, "readOnly", true);
}

/* The folder becomes a mount point in a view of its part, so it cannot be renamed in the workspace either. */
static void add_pin(struct builder *builder, const struct mount *pin)
{
    const char *place = place_of(builder, pin);
    const char *part = arena_copy_bytes(builder->arena, place, strcspn(place, "/"));
    if (!strings_contain(&builder->views, part)) {
        list_add(builder->arena, &builder->views, part);
        list_each (own, &builder->files->mounts)
            if (text_equal(own->target, INSIDE_FOLDER))
                add_node(builder, S_IFDIR | 0755,
                         arena_format(builder->arena, "%s/%s/%s", place_of(builder, own), path_name(PINS), part));
        add_view(builder, part);
    }
    add_node(builder, S_IFDIR | 0755, place);
    add_view(builder, place);
}

static void put_amounts(bool *failed, json_object *resources, const char *key, const char *cpu, const char *memory)
{
    json_object *amounts = json_put_object(failed, resources, key);
    json_put_text(failed, amounts, "cpu", cpu);
    json_put_text(failed, amounts, "memory", memory);
}

static json_object *put_command(bool *failed, json_object *parent, const char *init, const char *mode)
{
    json_object *command = json_put_array(failed, parent, "command");
    json_put_text(failed, command, NULL, init);
    json_put_text(failed, command, NULL, mode);
    return command;
}

static void describe_store(struct builder *builder, json_object *store, json_object *sandbox)
{
    static const char *const shared[] = {"image", "imagePullPolicy", "securityContext"};
    bool *failed = &builder->failed;
    const char *init = builder->files->init;
    json_put_text(failed, store, "name", STORE_CONTAINER);
    json_put_text(failed, store, "workingDir", "/");
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (json_get(sandbox, shared[i]))
            json_put(failed, store, shared[i], json_object_get(json_get(sandbox, shared[i])));
    builder->store_command = put_command(failed, store, init, INIT_MODE_STORE);
    json_object *hook = json_put_object(failed, json_put_object(failed, store, "lifecycle"), "postStart");
    put_command(failed, json_put_object(failed, hook, "exec"), init, INIT_MODE_STORE_WAIT);
    json_object *resources = json_put_object(failed, store, "resources");
    put_amounts(failed, resources, "requests", "10m", "16Mi");
    put_amounts(failed, resources, "limits", "1", "128Mi");
    builder->store_mounts = json_put_array(failed, store, "volumeMounts");
    for (size_t i = 0; i < json_length(builder->sandbox_mounts); i++) {
        json_object *mount = json_object_array_get_idx(builder->sandbox_mounts, i);
        const char *path = json_get_text(mount, "mountPath");
        if (path && path_within(init, path))
            json_put(failed, builder->store_mounts, NULL, json_object_get(mount));
    }
}

bool pod_files_add_to_spec(struct pod_files *files, json_object *spec, cordon_error **error)
{
    struct builder builder = {.files = files, .arena = files->upload.arena};
    bool *failed = &builder.failed;
    auto_json json_object *others = json_object_get(json_get(spec, "containers"));
    json_object *sandbox = json_length(others) ? json_object_array_get_idx(others, 0) : NULL;
    json_object *command = json_get(sandbox, "command");
    if (!json_length(command))
        return fail(error, ERROR_INVALID, "the pod's spec has no container that runs cordon-init");
    files->init = arena_copy(builder.arena, json_object_get_string(json_object_array_get_idx(command, 0)));
    builder.volumes = array_in(failed, spec, "volumes");
    builder.sandbox_mounts = array_in(failed, sandbox, "volumeMounts");
    json_object *containers = json_put_array(failed, spec, "containers");
    describe_store(&builder, json_put_object(failed, containers, NULL), sandbox);
    for (size_t i = 0; i < json_length(others); i++)
        json_put(failed, containers, NULL, json_object_get(json_object_array_get_idx(others, i)));
    add_volume(&builder, STORE_VOLUME, STORE_FOLDER);
    list_each (mount, &files->mounts)
        (mount->is_pin ? add_pin : add_mount)(&builder, mount);
    return builder.failed ? fail_no_memory(error) : arena_check(builder.arena, error);
}
