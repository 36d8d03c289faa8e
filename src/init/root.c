/*
 * The new root is stacked on "/", where the old one stays this process's own until the pivot. So sources are plain
 * host paths, and targets are opened from the new root's descriptor. Neither may pass through a link: the plan has
 * followed them all, so one that is there now was planted since.
 */
#include "init/root.h"

#include "base/compat.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "init/cover.h"
#include "init/identity.h"
#include "init/image_root.h"
#include "init/overlay.h"

#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Files that are mounted over the host's are made here first. */
#define STORE "run/cordon/.store"
#define PINS STORE "/pins"
#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
/* A tmpfs with no size keeps no count of its blocks, which the supervisor needs. */
#define UNLIMITED_SCRATCH (UINT64_C(1) << 44)
#define WRITABLE_FILE_LIMIT "1m"

struct builder {
    const struct walls *walls;
    struct arena arena;
    int root;
    unsigned stored;
    int owner_map; /* the latest from identity_make_owner_map, or -1 */
    struct stat owner;
    struct LIST_OF(int) to_freeze;
    cordon_error **error;
};

static int open_without_links(int folder, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, folder, path[0] ? path : ".", &how, sizeof how);
}

static bool set_attributes(int tree, unsigned flags, struct mount_attr attributes)
{
    return mount_setattr(tree, "", AT_EMPTY_PATH | flags, &attributes, sizeof attributes) == 0;
}

/* options is a NULL-terminated list of names and values. */
static int new_file_system(const char *type, const char *const *options, unsigned attributes)
{
    auto_close int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", type, 0) != 0)
        return -1;
    for (; *options; options += 2)
        if (fsconfig(context, FSCONFIG_SET_STRING, options[0], options[1], 0) != 0)
            return -1;
    return fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0 ? fsmount(context, FSMOUNT_CLOEXEC, attributes)
                                                                      : -1;
}

static bool make_parents(struct builder *builder, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && folder_make(builder->root, arena_copy_bytes(&builder->arena, path, (size_t)(slash - path)), 0755);
}

/* Makes the file, folder or link that a step describes; for any other step, a bare mount point. */
static bool make_node(const struct builder *builder, const struct wall_step *step, const char *path, bool is_content)
{
    mode_t mask = is_content && step->step == STEP_HIDDEN ? 0 : 0777;
    if (step->step == STEP_LINK)
        return symlinkat(step->text, builder->root, path) == 0;
    if (step->flags & STEP_IS_FOLDER)
        return mkdirat(builder->root, path, 0755 & mask) == 0 || (errno == EEXIST && !is_content);
    if (is_content && step->step == STEP_FILE)
        return file_create(builder->root, path, step->text, strlen(step->text), 0644) &&
               (!builder->walls->by_root || !(step->flags & STEP_AS_OWNER) ||
                fchownat(builder->root, path, walls_outside_id(builder->walls, builder->walls->uid), (gid_t)-1, 0) ==
                    0);
    return mknodat(builder->root, path, S_IFREG | (0644 & mask), 0) == 0 || (errno == EEXIST && !is_content);
}

static bool make_with_parents(struct builder *builder, const struct wall_step *step, const char *path, bool is_content)
{
    return make_node(builder, step, path, is_content) ||
           (errno == ENOENT && make_parents(builder, path) && make_node(builder, step, path, is_content));
}

static int clone_source(const struct wall_step *step)
{
    auto_close int source = open_without_links(AT_FDCWD, step->text);
    struct stat status;
    if (source < 0 || fstat(source, &status) != 0)
        return -1;
    bool is_folder = step->flags & STEP_IS_FOLDER;
    if (S_ISDIR(status.st_mode) != is_folder || (step->step == STEP_DEVICE && !S_ISCHR(status.st_mode))) {
        errno = is_folder ? ENOTDIR : ENODEV;
        return -1;
    }
    return open_tree(source, "", AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

static bool needs_mapped_mounts(const struct walls *walls)
{
    return walls->by_root && (walls->image.layers.count || walls->uid == 0 || walls->gid == 0);
}

static bool change_root(int folder)
{
    return fchdir(folder) == 0 && chroot(".") == 0;
}

static int owner_map_of(struct builder *builder, int tree)
{
    struct stat status;
    if (fstat(tree, &status) != 0)
        return -1;
    if (builder->owner_map < 0 || status.st_uid != builder->owner.st_uid || status.st_gid != builder->owner.st_gid) {
        close_fd(&builder->owner_map);
        builder->owner = status;
        /* Only a process whose root is the topmost mount on "/" may make a user namespace. */
        auto_close int old_root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (old_root < 0 || !change_root(builder->root))
            return -1;
        builder->owner_map = identity_make_owner_map(builder->walls, &status, builder->error);
        if (!change_root(old_root))
            return -1;
    }
    return builder->owner_map;
}

/* Where a mount cannot be id-mapped, world-readable files can still be read, but nothing can be written. */
static bool show_as_owner(struct builder *builder, const struct wall_step *step, int tree)
{
    const struct walls *walls = builder->walls;
    if (!needs_mapped_mounts(walls) || !(step->flags & STEP_AS_OWNER))
        return true;
    int map = walls->image.layers.count ? owner_map_of(builder, tree) : walls->user_namespace;
    if (map < 0)
        return false;
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)map};
    if (set_attributes(tree, AT_RECURSIVE, mapped) || set_attributes(tree, 0, mapped) ||
        !(step->flags & STEP_IS_WRITABLE))
        return true;
    return fail_with_hint(builder->error, ERROR_UNSUPPORTED,
                          "give the workspace to an ordinary user and group, or pass --backend docker",
                          "the file system of %s has no id-mapped mounts, which root needs to write there", step->text);
}

static int make_bind(struct builder *builder, const struct wall_step *step)
{
    /* A device can be written on a read-only mount, but its mode and owner cannot. */
    uint64_t attributes = step->step == STEP_DEVICE ? MOUNT_ATTR_NOSUID : INERT;
    if (step->step == STEP_DEVICE || !(step->flags & STEP_IS_WRITABLE))
        attributes |= MOUNT_ATTR_RDONLY;
    auto_close int tree = clone_source(step);
    if (tree < 0 || !show_as_owner(builder, step, tree) ||
        !set_attributes(tree, AT_RECURSIVE, (struct mount_attr){.attr_set = attributes}))
        return -1;
    return take_fd(&tree);
}

/* Before Linux 6.15, a layer must be attached somewhere. */
static int attach_layer(struct builder *builder, struct wall_step layer, const char *source, const char *path)
{
    layer.text = source;
    auto_close int tree = make_bind(builder, &layer);
    bool is_attached = tree >= 0 && make_with_parents(builder, &layer, path, false) &&
                       move_mount(tree, "", builder->root, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    return is_attached ? take_fd(&tree) : -1;
}

static bool detach_layer(struct builder *builder, int tree)
{
    return umount2(arena_format(&builder->arena, "/proc/self/fd/%d", tree), MNT_DETACH) == 0;
}

static int make_overlay(struct builder *builder, const struct wall_step *step)
{
    const struct walls *walls = builder->walls;
    size_t length = strnlen(step->text, step->size);
    const char *source = arena_copy_bytes(&builder->arena, step->text, length);
    auto_close int lower = attach_layer(builder, *step, source, STORE "/lower");
    auto_close int stage =
        lower < 0 ? -1
                  : attach_layer(builder, *step, path_parent(&builder->arena, step->text + length), STORE "/stage");
    if (stage < 0)
        return -1;
    bool is_mapped = needs_mapped_mounts(walls);
    auto_close int tree = overlay_make(lower, stage, is_mapped ? walls_outside_id(walls, walls->uid) : geteuid(),
                                       is_mapped ? walls_outside_id(walls, walls->gid) : getegid(), INERT);
    if (tree < 0) {
        error_set_errno(builder->error, "cannot mount %s as an overlay", source);
        error_set_cause(builder->error, CAUSE_NO_OVERLAY);
    }
    return tree >= 0 && detach_layer(builder, lower) && detach_layer(builder, stage) ? take_fd(&tree) : -1;
}

static int make_scratch(struct builder *builder, const struct wall_step *step)
{
    const struct walls *walls = builder->walls;
    const char *options[] = {
        "size", arena_format(&builder->arena, "%" PRIu64, step->size ? step->size : UNLIMITED_SCRATCH),
        "mode", text_ends_with(step->target, "/home") ? "0700" : "1777",
        "uid",  arena_format(&builder->arena, "%u", walls_outside_id(walls, walls->uid)),
        "gid",  arena_format(&builder->arena, "%u", walls_outside_id(walls, walls->gid)),
        NULL,
    };
    return new_file_system("tmpfs", options, INERT);
}

static int make_empty(struct builder *builder, const struct wall_step *step)
{
    (void)step;
    int tree = new_file_system("tmpfs", (const char *[]){"mode", "0755", NULL}, INERT);
    int kept = tree < 0 ? -1 : fcntl(tree, F_DUPFD_CLOEXEC, 0);
    if (kept < 0)
        close_fd(&tree);
    else
        list_add(&builder->arena, &builder->to_freeze, kept);
    return tree;
}

static bool is_writable_file(const struct wall_step *step)
{
    return step->step == STEP_FILE && (step->flags & STEP_IS_WRITABLE);
}

/* Root inside owns it. A tmpfs of its own bounds its size, and keeps it out of snapshots. */
static int make_writable_file(struct builder *builder, const struct wall_step *step, const char *folder)
{
    auto_close int tree =
        new_file_system("tmpfs", (const char *[]){"size", WRITABLE_FILE_LIMIT, "mode", "0700", NULL}, INERT);
    if (tree < 0 || mkdirat(builder->root, folder, 0) != 0 ||
        move_mount(tree, "", builder->root, folder, MOVE_MOUNT_F_EMPTY_PATH) != 0 ||
        !file_create(tree, "file", step->text, strlen(step->text), 0644) ||
        (builder->walls->by_root && fchownat(tree, "file", STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT, 0) != 0))
        return -1;
    auto_close int file = open_tree(tree, "file", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    /* The tmpfs stays where it is, read-only, since an unmount waits for the kernel's grace period. */
    bool is_made = file >= 0 && set_attributes(tree, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY});
    return is_made ? take_fd(&file) : -1;
}

static int make_stored(struct builder *builder, const struct wall_step *step)
{
    const char *path = arena_format(&builder->arena, STORE "/%u", builder->stored++);
    if (is_writable_file(step))
        return make_writable_file(builder, step, path);
    if (!make_with_parents(builder, step, path, true))
        return -1;
    auto_close int tree = open_tree(builder->root, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    bool is_frozen = tree >= 0 && set_attributes(tree, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY});
    return is_frozen ? take_fd(&tree) : -1;
}

static int make_proc(struct builder *builder, const struct wall_step *step)
{
    (void)step;
    int tree = new_file_system("proc", (const char *[]){NULL}, INERT | MOUNT_ATTR_NOEXEC);
    if (tree < 0 && errno == EPERM) {
        error_set_errno(builder->error, "cannot mount /proc, as happens in a container that masks parts of it");
        error_hint(builder->error, "start that container with --security-opt systempaths=unconfined");
    }
    return tree;
}

static int make_terminals(struct builder *builder, const struct wall_step *step)
{
    (void)builder;
    (void)step;
    const char *options[] = {"ptmxmode", "0666", "mode", "0600", "max", "256", NULL};
    return new_file_system("devpts", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
}

/* Each of these functions returns a mount that is not attached yet. */
static int (*const makers[STEP_COUNT])(struct builder *, const struct wall_step *) = {
    [STEP_BIND] = make_bind,   [STEP_DEVICE] = make_bind,         [STEP_SCRATCH] = make_scratch,
    [STEP_EMPTY] = make_empty, [STEP_FILE] = make_stored,         [STEP_HIDDEN] = make_stored,
    [STEP_PROC] = make_proc,   [STEP_TERMINALS] = make_terminals, [STEP_OVERLAY] = make_overlay,
};

/*
 * The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So the folder is bound again,
 * where the command cannot go, and covered there. In the workspace it is then no mount boundary, and files can be
 * renamed into it and out of it.
 */
static bool pin_folder(struct builder *builder, const struct wall_step *step)
{
    const char *path = arena_format(&builder->arena, PINS "/%u", builder->stored++);
    struct wall_step read_only = {STEP_BIND, STEP_IS_FOLDER, .text = step->text};
    auto_close int folder = attach_layer(builder, read_only, step->text, path);
    auto_close int cover = open_tree(builder->root, COVER_FOLDER, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return folder >= 0 && cover >= 0 && set_attributes(cover, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY}) &&
           move_mount(cover, "", folder, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool apply_step(struct builder *builder, const struct wall_step *step)
{
    const char *path = step->target + 1;
    bool is_made_up = step->flags & STEP_IN_MADE_UP;
    if (step->step == STEP_PIN)
        return pin_folder(builder, step);
    if (step->step == STEP_LINK)
        return !is_made_up || make_with_parents(builder, step, path, true);
    if (makers[step->step] == make_stored && (step->flags & STEP_IN_FROZEN) && !is_writable_file(step))
        return make_with_parents(builder, step, path, true);

    auto_close int tree = makers[step->step](builder, step);
    if (tree < 0 || (is_made_up && !make_with_parents(builder, step, path, false)))
        return false;
    auto_close int target = open_without_links(builder->root, path);
    return target >= 0 && move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool apply_steps(struct builder *builder)
{
    list_each (step, &builder->walls->steps)
        if (!apply_step(builder, step))
            return fail_errno(builder->error, "cannot mount %s", step->target);
    return true;
}

/* Until the plan is made, mounts still arrive from the host, where the planner may set off an automounter. */
static bool begin(struct builder *builder)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0 || (builder->root = make_empty(builder, NULL)) < 0 ||
        move_mount(builder->root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return fail_errno(builder->error, "cannot mount a fresh root");
    if (!folder_make(builder->root, STORE, 0755) || mkdirat(builder->root, PINS, 0) != 0 ||
        mkdirat(builder->root, COVER_FOLDER, 0) != 0 || mknodat(builder->root, COVER_FILE, S_IFREG, 0) != 0)
        return fail_errno(builder->error, "cannot make /%s", STORE);
    return apply_steps(builder);
}

static bool finish(struct builder *builder)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        return fail_errno(builder->error, "cannot part from the host's mounts");
    if (!apply_steps(builder))
        return false;
    /* The host's root shows as nobody, and some programs distrust such a root folder. No wall depends on this. */
    if (builder->walls->by_root && builder->walls->uid == 0 &&
        fchownat(builder->root, ".", STAND_IN_FOR_ROOT, (gid_t)-1, 0) != 0)
        errno = 0;
    bool has_image = builder->walls->image.layers.count > 0;
    struct grafts grafts = {0};
    if (has_image && !image_root_mount(builder->walls, builder->root, &grafts, &builder->arena, builder->error))
        return false;
    list_each (tree, &builder->to_freeze)
        if (!set_attributes(*tree, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY}))
            return fail_errno(builder->error, "cannot make a folder read-only");
    if ((has_image && !image_root_take_over(&builder->root, &grafts, &builder->arena, builder->error)) ||
        !arena_check(&builder->arena, builder->error))
        return false;
    return (fchdir(builder->root) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0) ||
           fail_errno(builder->error, "cannot move into the fresh root");
}

bool root_enter(struct walls *walls, int link, struct arena *arena, cordon_error **error)
{
    struct builder builder = {.walls = walls, .root = -1, .owner_map = -1, .error = error};
    mode_t callers_mask = umask(0);
    bool is_built = begin(&builder) && walls_receive(walls, WALLS_SECOND_PART, link, arena, error) &&
                    (!walls->by_root || identity_map_ids(walls, error)) && finish(&builder);
    umask(callers_mask);
    close_fd(&builder.root);
    close_fd(&builder.owner_map);
    list_each (tree, &builder.to_freeze)
        close_fd(tree);
    arena_free(&builder.arena);
    return is_built;
}
