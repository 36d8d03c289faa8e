/*
 * A plan's generated entries (empty folders, files, masks) are created in the run's folder and bound read-only. Each
 * mount slows the start, so an entry inside a generated folder is just created there, with no mount of its own.
 */
#include "backend/docker/layout.h"

#include "backend/docker/mount_table.h"
#include "base/file.h"
#include "base/helper.h"
#include "base/path.h"
#include "base/text.h"

#include <limits.h>
#include <sys/stat.h>

#define HOST_MOUNTS_LIMIT ((size_t)16 << 20)

/* An engine mounts its own over each of these, unless the request has a mount at exactly that path. */
static const char *const engine_files[] = {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"};

struct builder {
    struct arena *arena;
    const struct plan *plan;
    const struct image *image;
    const char *folder;
    bool has_plain_pins;  /* each is a bind in place */
    struct mounts wanted; /* a generated one gets its source once it is created */
    struct layout *layout;
};

mode_t scratch_mode(const struct plan *plan, const struct mount *mount)
{
    /* Every account of the image needs the run's CA. */
    if (plan->has_root_inside && text_equal(mount->target, INSIDE_TRUST))
        return 0755;
    return path_within(mount->target, INSIDE_FOLDER) ? 0700 : 01777;
}

static const struct mount *mount_at(const struct mounts *mounts, const char *path)
{
    list_each (mount, mounts)
        if (text_equal(mount->target, path))
            return mount;
    return NULL;
}

/* The deepest mount that path lies strictly below, or NULL. */
static const struct mount *mount_around(const struct mounts *mounts, const char *path)
{
    const struct mount *deepest = NULL;
    list_each (mount, mounts) {
        const char *rest = path_below(path, mount->target);
        if (rest && rest[0] && (!deepest || strlen(mount->target) > strlen(deepest->target)))
            deepest = mount;
    }
    return deepest;
}

static bool holds_mounts(const struct mounts *mounts, const char *path)
{
    list_each (mount, mounts)
        if (path_within(mount->target, path) && !text_equal(mount->target, path))
            return true;
    return false;
}

/* An engine refuses two mounts at one path. The later one would have covered the earlier. */
static void add_mount(struct builder *builder, struct mount mount)
{
    struct mount *earlier_one = (struct mount *)mount_at(&builder->wanted, mount.target);
    if (earlier_one)
        *earlier_one = mount;
    else
        list_add(builder->arena, &builder->wanted, mount);
}

/* An engine backs each VOLUME of an image with uncapped disk, unless something else is mounted exactly there. */
static bool cover_volume(struct builder *builder, const char *path, uint64_t size, cordon_error **error)
{
    if (mount_at(&builder->wanted, path))
        return true;
    const struct mount *around = mount_around(&builder->wanted, path);
    struct mount cover = {.kind = MOUNT_SCRATCH, .is_folder = true, .writable = true, .size = size};
    if (around && around->upper)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "move the workspace with --mount-at",
                              "the image has a volume at %s, inside the staged workspace", path);
    if (around && around->kind == MOUNT_BIND) {
        cover = *around;
        cover.source = path_join(builder->arena, around->source, path_below(path, around->target));
        const char *resolved = path_resolve(builder->arena, cover.source);
        if (!resolved || !text_equal(resolved, cover.source))
            return fail_with_hint(error, ERROR_UNSUPPORTED, "make that folder, or move the workspace with --mount-at",
                                  "the image has a volume at %s, and %s is not a folder", path, cover.source);
    } else if (holds_mounts(&builder->wanted, path)) {
        cover = (struct mount){.kind = MOUNT_EMPTY, .is_folder = true};
    }
    cover.target = path;
    cover.reason = "a volume of the image";
    add_mount(builder, cover);
    return true;
}

static bool lacks_engine_file(struct arena *arena, const struct mount *etc)
{
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(engine_files); i++)
        if (lstat(path_join(arena, etc->source, path_name(engine_files[i])), &status) != 0 && errno == ENOENT)
            return true;
    return false;
}

static void add_etc_entry(struct builder *builder, const struct mount *folder, const char *name)
{
    struct mount entry = *folder;
    entry.source = path_join(builder->arena, folder->source, name);
    entry.target = path_join(builder->arena, folder->target, name);
    struct stat status;
    if (mount_at(&builder->wanted, entry.target) || lstat(entry.source, &status) != 0)
        return;
    entry.is_folder = S_ISDIR(status.st_mode);
    char content[PATH_MAX];
    ssize_t length = S_ISLNK(status.st_mode) ? readlink(entry.source, content, sizeof content) : 0;
    if (length > 0)
        add_mount(builder, (struct mount){MOUNT_LINK, entry.target, .reason = entry.reason,
                                          .content = arena_copy_bytes(builder->arena, content, (size_t)length)});
    else if (entry.is_folder || S_ISREG(status.st_mode))
        add_mount(builder, entry);
}

/* An engine cannot make a mount point in a read-only /etc. If /etc lacks one, it is rebuilt entry by entry. */
static bool rebuild_etc(struct builder *builder, cordon_error **error)
{
    const struct mount *found = mount_at(&builder->wanted, "/etc");
    if (!found || found->kind != MOUNT_BIND || found->writable || !lacks_engine_file(builder->arena, found))
        return true;
    struct mount etc = *found;
    auto_dir DIR *dir = opendir(etc.source);
    if (!dir)
        return fail_errno(error, "cannot list %s", etc.source);
    add_mount(builder, (struct mount){MOUNT_EMPTY, etc.target, .is_folder = true, .reason = etc.reason});
    for (const struct dirent *entry; (entry = folder_next(dir));)
        add_etc_entry(builder, &etc, entry->d_name);
    return true;
}

/* Read-only does not reach the mounts below a bind on older engines, so each gets a read-only bind of its own. */
static bool cover_submounts(struct builder *builder, cordon_error **error)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(HOST_MOUNTS_LIMIT);
    if (!file_read(AT_FDCWD, "/proc/self/mounts", &text))
        return fail_errno(error, "cannot read /proc/self/mounts");
    struct mount_table host = mount_table_parse(builder->arena, buffer_text(&text));
    struct mounts found = {0};
    list_each (bind, &builder->wanted) {
        if (bind->kind != MOUNT_BIND || bind->writable)
            continue;
        list_each (mounted, &host) {
            const char *rest = path_below(mounted->path, bind->source);
            if (!rest || !rest[0])
                continue;
            struct mount below = *bind;
            below.source = mounted->path;
            below.target = path_join(builder->arena, bind->target, rest);
            struct stat status;
            if (mount_at(&builder->wanted, below.target) || mount_around(&builder->wanted, below.target) != bind ||
                stat(below.source, &status) != 0)
                continue;
            below.is_folder = S_ISDIR(status.st_mode);
            list_add(builder->arena, &found, below);
        }
    }
    list_each (mount, &found)
        add_mount(builder, *mount);
    return true;
}

static int compare_targets(const void *a, const void *b)
{
    return strcmp(((const struct mount *)a)->target, ((const struct mount *)b)->target);
}

static bool collect_mounts(struct builder *builder, const struct plan *plan, cordon_error **error)
{
    const char *init = helper_find(builder->arena, "cordon-init", error);
    if (!init)
        return false;
    add_mount(builder, (struct mount){.kind = MOUNT_EMPTY, .target = INSIDE_FOLDER, .is_folder = true});
    list_each (mount, &plan->mounts) {
        if (text_equal(mount->target, "/"))
            return fail_with_hint(error, ERROR_UNSUPPORTED, "name the folders below it, or use --mount-at",
                                  "nothing can be mounted at / in a container (%s)", mount->reason);
        if (!mount_at(&builder->image->links, mount->target))
            add_mount(builder, *mount);
    }
    add_mount(builder,
              (struct mount){.kind = MOUNT_BIND, .target = INSIDE_INIT, .source = init, .reason = "cordon-init"});
    list_each (volume, &builder->image->volumes)
        if (!cover_volume(builder, *volume, plan->limits.tmp_size, error))
            return false;
    if (!rebuild_etc(builder, error) || !cover_submounts(builder, error) || !arena_check(builder->arena, error))
        return false;
    qsort(builder->wanted.items, builder->wanted.count, sizeof *builder->wanted.items, compare_targets);
    return true;
}

/* The modes are exact, whatever the umask, since the command's uid need not be the caller's. */
static bool make_folder(const char *path, mode_t mode)
{
    return (mkdir(path, mode) == 0 || errno == EEXIST) && chmod(path, mode) == 0;
}

static bool make_folders_between(struct arena *arena, const char *top, const char *path)
{
    for (const char *slash = strchr(path + strlen(top) + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        if (!make_folder(arena_copy_bytes(arena, path, (size_t)(slash - path)), 0755))
            return false;
    return true;
}

/* Creates a generated entry, or else the mount point for a mount. */
static bool make_node(const struct builder *builder, const struct mount *mount, const char *path)
{
    switch (mount->kind) {
    case MOUNT_EMPTY:
        return make_folder(path, 0755);
    case MOUNT_SCRATCH: /* runc gives a tmpfs the mode of its mount point */
        return make_folder(path, scratch_mode(builder->plan, mount));
    case MOUNT_FILE:
        return file_create(AT_FDCWD, path, mount->content, strlen(mount->content), 0444);
    case MOUNT_LINK:
        return symlink(mount->content, path) == 0;
    case MOUNT_HIDDEN:
        if (mount->is_folder)
            return make_folder(path, holds_mounts(&builder->wanted, mount->target) ? 0311 : 0);
        return file_create(AT_FDCWD, path, "", 0, 0);
    case MOUNT_BIND:
        break;
    }
    return mount->is_folder ? make_folder(path, 0755) : file_create(AT_FDCWD, path, "", 0, 0444);
}

static bool is_engine_file(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(engine_files); i++)
        if (text_equal(path, engine_files[i]))
            return true;
    return false;
}

/* The engine's own files need mount points in a generated /etc. */
static bool make_room_for_engine(struct builder *builder, const struct mount *etc)
{
    for (size_t i = 0; i < COUNT_OF(engine_files); i++) {
        const char *path = path_join(builder->arena, etc->source, path_name(engine_files[i]));
        if (!mount_at(&builder->wanted, engine_files[i]) && !file_create(AT_FDCWD, path, "", 0, 0444))
            return false;
    }
    return true;
}

static void add_bind(struct builder *builder, struct mount mount)
{
    mount.writable = mount.kind == MOUNT_BIND && mount.writable;
    mount.kind = MOUNT_BIND;
    list_add(builder->arena, &builder->layout->mounts, mount);
}

/* Nothing is renamed across the edge of git's own folders, so one mount in place does for those. */
static bool pins_elsewhere(const struct builder *builder, const struct mount *mount)
{
    return mount->is_pin && mount->writable && !builder->has_plain_pins && !strstr(mount->target, "/.git/") &&
           !text_equal(path_name(mount->target), ".git") && !strings_contain(&builder->image->volumes, mount->target);
}

/*
 * The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So the folder is bound at
 * another path and covered there, and in the workspace files can still be renamed into it. An engine takes one mount
 * for a path, and mounts deeper paths later. So the cover names the same place through a deeper link.
 */
static bool make_pin(struct builder *builder, const struct mount *pin)
{
    struct arena *arena = builder->arena;
    const char *own = builder->layout->link_folder;
    const char *folder = path_join(arena, own, path_name(PINS));
    size_t number = builder->layout->pins.count;
    const char *point = arena_format(arena, "%s/%zu", folder, number);
    const char *link = arena_format(arena, "%s/links/%zu", folder, number);
    if (arena->failed || !make_folders_between(arena, own, link) || !make_folder(point, 0755) ||
        symlink(arena_format(arena, "../%zu", number), link) != 0)
        return false;
    const char *target = arena_format(arena, PINS "/%zu", number);
    list_add(arena, &builder->layout->pins, target);
    add_bind(builder, (struct mount){MOUNT_EMPTY, target, pin->source, .is_folder = true, .reason = pin->reason});
    add_bind(builder, (struct mount){MOUNT_EMPTY, arena_format(arena, PINS "/links/%zu", number), point,
                                     .is_folder = true, .reason = pin->reason});
    return true;
}

static bool make_mount(struct builder *builder, struct mount *mount)
{
    const struct mount *around = mount_around(&builder->wanted, mount->target);
    bool is_made_up = mount->kind == MOUNT_EMPTY || mount->kind == MOUNT_FILE || mount->kind == MOUNT_HIDDEN;
    bool is_nested = around && (around->kind == MOUNT_EMPTY || around->kind == MOUNT_HIDDEN);
    const char *path =
        is_nested ? path_join(builder->arena, around->source, path_below(mount->target, around->target))
                  : arena_format(builder->arena, "%s/%zu", builder->folder, (size_t)(mount - builder->wanted.items));
    if (builder->arena->failed || (is_nested && !make_folders_between(builder->arena, around->source, path)) ||
        ((is_nested || is_made_up) && !make_node(builder, mount, path)))
        return false;
    if (is_made_up)
        mount->source = path;

    bool needs_mount =
        !is_nested || mount->kind == MOUNT_BIND ||
        (is_made_up && (is_engine_file(mount->target) || strings_contain(&builder->image->volumes, mount->target)));
    if (mount->kind == MOUNT_SCRATCH)
        list_add(builder->arena, &builder->layout->mounts, *mount);
    else if (needs_mount && mount->source) /* where no link can be made, its target is bound instead */
        add_bind(builder, *mount);
    return mount->kind != MOUNT_EMPTY || !text_equal(mount->target, "/etc") || make_room_for_engine(builder, mount);
}

/* JSON cannot carry other bytes, and a near miss would mount something else. */
static bool check_utf8(const char *path, cordon_error **error)
{
    size_t length = strlen(path);
    for (size_t at = 0, step; at < length; at += step) {
        step = text_character_length(path + at, length - at);
        if (step == 0)
            return fail_with_hint(error, ERROR_UNSUPPORTED, "rename it",
                                  "a container cannot mount %s, because the path is not UTF-8", path);
    }
    return true;
}

bool layout_make(struct arena *arena, const struct plan *plan, const struct image *image, const char *folder,
                 bool is_remote, struct layout *layout, cordon_error **error)
{
    struct builder builder = {.arena = arena, .plan = plan, .image = image, .folder = folder, .layout = layout};
    /* Another runtime may have a kernel that cannot tell two binds of one folder. */
    builder.has_plain_pins = plan->policy->runtime;
    if (!collect_mounts(&builder, plan, error))
        return false;
    list_each (mount, &builder.wanted) {
        mount->is_pin = pins_elsewhere(&builder, mount);
        if ((is_remote || !mount->is_pin) && !make_mount(&builder, mount))
            return arena_check(arena, error) && fail_errno(error, "cannot prepare %s in %s", mount->target, folder);
    }

    const struct mount *own = mount_at(&builder.wanted, INSIDE_FOLDER);
    if (own->kind != MOUNT_EMPTY)
        return fail_with_hint(error, ERROR_INVALID, "choose another path", INSIDE_FOLDER " is reserved for cordon");
    layout->link_folder = own->source;
    list_each (mount, &builder.wanted)
        if (!is_remote && mount->is_pin && !make_pin(&builder, mount))
            return arena_check(arena, error) && fail_errno(error, "cannot prepare %s in %s", mount->target, folder);
    list_each (mount, &layout->mounts)
        if (!check_utf8(mount->target, error) || (mount->kind == MOUNT_BIND && !check_utf8(mount->source, error)))
            return false;
    return arena_check(arena, error);
}
