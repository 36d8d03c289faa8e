/*
 * Mount points that the image lacks are made in a layer of their own, above the image's. So they never reach the upper
 * folder or a snapshot, and the folders that lead to them cannot be renamed. Where such a folder exists in the image,
 * that layer repeats its owner, mode and times.
 */
#include "init/image_root.h"

#include "base/compat.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <limits.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define IMAGE ".image"     /* in base: the image alone, to look at */
#define MERGED ".merged"   /* in base: the root to be */
#define POINTS ".points"   /* the layer of mount points */
#define OPTIONS_LIMIT 4000 /* mount(2) takes one page */
#define LINK_LIMIT 40

/* cordon-init relies on these, so no link of the image's can move them, and they are mounted last. */
static const char *const reserved[] = {"/run/cordon", "/dev", "/sys", "/proc"};

struct maker {
    const struct walls *walls;
    struct arena *arena;
    int base, image, points;
    cordon_error **error;
};

static int open_without_links(int folder, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, folder, path[0] ? path : ".", &how, sizeof how);
}

static bool is_reserved(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (path_within(path, reserved[i]))
            return true;
    return false;
}

/* Follows the image's links in a folder's path as they will lead inside. NULL if they form a loop. */
static const char *resolve_in_image(const struct maker *maker, const char *path)
{
    const char *done = "/";
    for (unsigned links = 0; *(path += strspn(path, "/"));) {
        size_t length = strcspn(path, "/");
        const char *next = path_join(maker->arena, done, arena_copy_bytes(maker->arena, path, length));
        path += length;
        if (maker->arena->failed)
            return NULL;
        char text[PATH_MAX] = "";
        auto_close int node = open_without_links(maker->image, next + 1);
        if (node < 0 || text_equal(next, "/run") || readlinkat(node, "", text, sizeof text - 1) <= 0) {
            done = next;
            continue;
        }
        if (++links > LINK_LIMIT)
            return NULL;
        done = text[0] == '/' ? "/" : done;
        path = arena_format(maker->arena, "%s/%s", text, path);
    }
    return done;
}

static bool make_folder(const struct maker *maker, const char *path)
{
    if (mkdirat(maker->points, path, 0755) != 0)
        return errno == EEXIST;
    const struct walls *walls = maker->walls;
    auto_close int node = open_without_links(maker->image, path);
    struct stat status;
    if (node < 0 || fstat(node, &status) != 0 || !S_ISDIR(status.st_mode))
        return !walls->by_root || fchownat(maker->points, path, STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT, 0) == 0;
    /* EINVAL is for an owner that this namespace does not map. */
    return (fchownat(maker->points, path, status.st_uid, status.st_gid, 0) == 0 || errno == EINVAL) &&
           fchmodat(maker->points, path, status.st_mode & 07777, 0) == 0;
}

static bool is_in_image(const struct maker *maker, const char *path, bool is_folder)
{
    auto_close int node = open_without_links(maker->image, path);
    struct stat status;
    return node >= 0 && fstat(node, &status) == 0 && (is_folder ? S_ISDIR(status.st_mode) : S_ISREG(status.st_mode));
}

/* The image's own will do. Removing a folder from the disk afterwards can take longer than a mount. */
static bool make_point(const struct maker *maker, const char *path, bool is_folder)
{
    if (is_in_image(maker, path, is_folder))
        return true;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        if (!make_folder(maker, arena_copy_bytes(maker->arena, path, (size_t)(slash - path))))
            return false;
    return is_folder ? make_folder(maker, path) : mknodat(maker->points, path, S_IFREG | 0644, 0) == 0;
}

static bool add_graft(const struct maker *maker, struct grafts *grafts, const char *target, bool is_folder)
{
    const char *place = target;
    if (!is_reserved(target)) {
        const char *parent = resolve_in_image(maker, path_parent(maker->arena, target));
        place = parent ? path_join(maker->arena, parent, path_name(target)) : NULL;
        if (!place || is_reserved(place) || text_equal(place, "/run"))
            return fail_with_hint(maker->error, ERROR_INVALID, "choose another place, as with --mount-at /workspace",
                                  "cannot mount %s: the image's links lead from there %s", target,
                                  place ? "to a part of the sandbox itself" : "in a circle");
    }
    list_add(maker->arena, grafts, {target + 1, place + 1});
    return arena_check(maker->arena, maker->error) &&
           (make_point(maker, place + 1, is_folder) ||
            fail_errno(maker->error, "cannot make the mount point %s", place));
}

/* A mount that lies in another comes along with that one. */
static bool add_grafts(const struct maker *maker, struct grafts *grafts)
{
    list_each (step, &maker->walls->steps) {
        bool is_covered = step->step == STEP_PIN || step->step == STEP_LINK || is_reserved(step->target);
        list_each (above, grafts)
            is_covered = is_covered || path_within(step->target, above->source - 1);
        if (!is_covered && !add_graft(maker, grafts, step->target, step->flags & STEP_IS_FOLDER))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (!add_graft(maker, grafts, reserved[i], true))
            return false;
    return true;
}

/* Layers are named by descriptor, from /proc/self/fd, so that hundreds fit and their paths may be of any length. */
static bool mount_overlay(const struct maker *maker, const char *name, unsigned long flags, const char *options)
{
    auto_close int target = mkdirat(maker->base, name, 0700) == 0 ? open_without_links(maker->base, name) : -1;
    return target >= 0 && chdir("/proc/self/fd") == 0 &&
           mount("overlay", arena_format(maker->arena, "%d", target), "overlay", flags | MS_NODEV,
                 arena_format(maker->arena, "userxattr,index=off,xino=off,%s", options)) == 0;
}

static bool fail_to_mount(const struct maker *maker, int folder)
{
    int cause = errno;
    struct statfs system;
    if (folder >= 0 && fstatfs(folder, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC)
        return fail_with_hint(maker->error, ERROR_UNSUPPORTED,
                              "set XDG_STATE_HOME to a folder on a volume or a tmpfs, or leave the root read-only",
                              "a writable root cannot be kept in %s, which lies on overlayfs itself",
                              maker->walls->image.upper);
    errno = cause;
    error_set_errno(maker->error, "cannot mount the image's %zu layers as an overlay",
                    maker->walls->image.layers.count);
    error_hint(maker->error, "it takes Linux 5.11, at most 499 layers, and a state folder on a local file system; "
                             "or pass --backend docker");
    return false;
}

/*
 * Without volatile, unmounting would wait until the host's whole file system is flushed. Setuid programs work only
 * with root inside, where they can give no more than it has.
 */
static bool mount_merged(const struct maker *maker, int folder, const char *lower)
{
    const struct image_walls *image = &maker->walls->image;
    unsigned long flags = image->has_root_inside ? 0 : MS_NOSUID;
    if (!image->upper[0])
        return mount_overlay(maker, MERGED, flags | MS_RDONLY, lower);
    return mount_overlay(
        maker, MERGED, flags,
        arena_format(maker->arena, "volatile,upperdir=%d/upper,workdir=%d/work,%s", folder, folder, lower));
}

static bool mount_layers(struct maker *maker, const char *layers, struct grafts *grafts)
{
    /* Beside the upper folder, all layers lie on one file system, and so all files show one device number. */
    const char *upper = maker->walls->image.upper;
    auto_close int folder = upper[0] ? open(upper, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    int home = upper[0] ? folder : maker->base;
    if (home < 0 || mkdirat(home, POINTS, 0755) != 0 || (maker->points = open_without_links(home, POINTS)) < 0 ||
        (maker->walls->by_root && fchownat(home, POINTS, STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT, 0) != 0))
        return fail_errno(maker->error, "cannot make the root's mount points");

    /* An overlay needs two layers. */
    auto_close int empty = mkdirat(maker->base, ".empty", 0755) == 0 ? open_without_links(maker->base, ".empty") : -1;
    if (!mount_overlay(maker, IMAGE, MS_RDONLY | MS_NOSUID,
                       arena_format(maker->arena, "lowerdir=%d%s", empty, layers)) ||
        (maker->image = open_without_links(maker->base, IMAGE)) < 0)
        return fail_to_mount(maker, -1);
    return add_grafts(maker, grafts) &&
           (mount_merged(maker, folder, arena_format(maker->arena, "lowerdir=%d%s", maker->points, layers)) ||
            fail_to_mount(maker, folder));
}

bool image_root_mount(const struct walls *walls, int base, struct grafts *grafts, struct arena *arena,
                      cordon_error **error)
{
    struct maker maker = {walls, arena, base, .image = -1, .points = -1, .error = error};
    struct LIST_OF(int) opened = {0};
    auto_buffer struct buffer layers = BUFFER_UP_TO(OPTIONS_LIMIT);
    bool is_made = true;
    for (size_t i = walls->image.layers.count; is_made && i-- > 0;) {
        int layer = open(walls->image.layers.items[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        is_made = layer >= 0 || fail_errno(error, "cannot open the layer %s", walls->image.layers.items[i]);
        list_add(arena, &opened, layer);
        buffer_format(&layers, ":%d", layer);
    }
    errno = E2BIG;
    is_made =
        is_made && (!layers.failed || fail_to_mount(&maker, -1)) && mount_layers(&maker, buffer_text(&layers), grafts);
    list_each (layer, &opened)
        close_fd(layer);
    close_fd(&maker.image);
    close_fd(&maker.points);
    return is_made;
}

static int copy_tree(int folder, const char *path)
{
    return open_tree(folder, path, AT_RECURSIVE | AT_SYMLINK_NOFOLLOW | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

static bool attach(int tree, int root, const char *path)
{
    auto_close int target = tree < 0 ? -1 : open_without_links(root, path);
    return target >= 0 && move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* Root inside owns some settings of its namespaces, such as the limits on shared memory. */
static bool freeze_settings(int root)
{
    auto_close int tree = copy_tree(root, "proc/sys");
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0 &&
           attach(tree, root, "proc/sys");
}

bool image_root_take_over(int *base, const struct grafts *grafts, struct arena *arena, cordon_error **error)
{
    auto_close int merged = open_without_links(*base, MERGED);
    list_each (graft, grafts) {
        auto_close int tree = copy_tree(*base, graft->source);
        if (!attach(tree, merged, graft->target))
            return fail_errno(error, "cannot mount /%s in the image", graft->source);
    }
    /* base must go first. The pivot detaches only the topmost mount on the old root. */
    auto_close int root = freeze_settings(merged) ? copy_tree(*base, MERGED) : -1;
    if (root < 0 || umount2(arena_format(arena, "/proc/self/fd/%d", *base), MNT_DETACH) != 0 ||
        move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return fail_errno(error, "cannot make the image the root");
    close_fd(base);
    *base = take_fd(&root);
    return true;
}
