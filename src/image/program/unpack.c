/*
 * Writes a tar's entries as a layer. The kernel resolves each entry's folder as if the layer were the root, and the
 * last part of a name is never followed, so no name and no link leads outside.
 */
#include "base/compat.h"
#include "base/file.h"
#include "base/text.h"
#include "image/program/tar.h"

#include <limits.h>
#include <sys/xattr.h>

#define NOBODY 65534
/* A rename anywhere on the machine can make the kernel ask for another try. */
#define RESOLVE_ATTEMPTS 64
/* Larger files start their way to the disk at once, which shortens the flush at the end. */
#define EARLY_FLUSH_SIZE (256 * 1024)
/* Each entry counts at least this much towards the limit, so that empty ones cannot fill a disk. */
#define ENTRY_SIZE 256

struct unpacking {
    const struct unpack_request *request;
    struct archive *tar;
    /* Entries come folder by folder, so the latest one stays open. Its time is put back when it closes. */
    int parent;
    char parent_path[PATH_MAX];
    struct timespec parent_time;
};

bool tar_keeps_attribute(const char *name)
{
    return (text_after(name, "user.") && !text_after(name, OVERLAY_ATTRIBUTES)) ||
           text_equal(name, "security.capability");
}

/* Gives "./a/b" for "/a//b/", and "." for the top. */
static bool clean_path(char out[PATH_MAX], const char *path, cordon_error **error)
{
    size_t used = 1;
    memcpy(out, ".", 2);
    for (const char *part = path; *(part += strspn(part, "/")); part += strcspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 1 && part[0] == '.')
            continue;
        if (length == 2 && text_after(part, "..")) {
            if (used == 1)
                return fail(error, ERROR_INVALID, "the path %.200s leads outside the image", path);
            used = (size_t)(strrchr(out, '/') - out);
        } else if (used + length + 2 > PATH_MAX) {
            return fail(error, ERROR_INVALID, "the path %.200s... is too long", path);
        } else {
            out[used++] = '/';
            memcpy(out + used, part, length);
            used += length;
        }
        out[used] = '\0';
    }
    return true;
}

/* Leaves the folder in path, and returns the last part. NULL for the top. */
static const char *split_path(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash++ = '\0';
    return slash;
}

int open_in_root(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = -1;
    for (int attempt = 0; attempt < RESOLVE_ATTEMPTS; attempt++)
        if ((fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how)) >= 0 || errno != EAGAIN)
            break;
    return fd;
}

static int open_folder(int root, const char *path)
{
    return open_in_root(root, path, O_RDONLY | O_DIRECTORY);
}

static bool is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

static bool mark_opaque(int folder)
{
    return fsetxattr(folder, OPAQUE_ATTRIBUTE, "y", 1, 0) == 0;
}

/* Keeps a folder that is there. One that takes the place of anything else must go on hiding the lower layers. */
static int make_folder(int parent, const char *name)
{
    struct stat status;
    bool replaces = false;
    if (mkdirat(parent, name, 0755) != 0) {
        if (errno != EEXIST || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            return -1;
        replaces = !S_ISDIR(status.st_mode);
        if (replaces && (unlinkat(parent, name, 0) != 0 || mkdirat(parent, name, 0755) != 0))
            return -1;
    }
    auto_close int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && (!replaces || mark_opaque(fd)) ? take_fd(&fd) : -1;
}

/* Makes the folders that the tar does not list, as engines do: mode 0755, and root's. */
static int make_folders(int root, char *path)
{
    auto_close int folder = open_folder(root, ".");
    for (char *slash = strchr(path, '/'); folder >= 0 && slash;) {
        const char *name = slash + 1;
        if ((slash = strchr(name, '/')))
            *slash = '\0';
        struct stat status;
        int next = open_folder(root, path);
        if (next < 0 && (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || is_whiteout(&status)))
            next = make_folder(folder, name);
        if (slash)
            *slash = '/';
        close_fd(&folder);
        folder = next;
    }
    return take_fd(&folder);
}

static void leave_parent(struct unpacking *unpacking)
{
    if (unpacking->parent >= 0)
        futimens(unpacking->parent, (struct timespec[]){unpacking->parent_time, unpacking->parent_time});
    close_fd(&unpacking->parent);
}

static bool enter_parent(struct unpacking *unpacking, char *path)
{
    if (unpacking->parent >= 0 && text_equal(unpacking->parent_path, path))
        return true;
    leave_parent(unpacking);
    int root = unpacking->request->into;
    struct stat status;
    if ((unpacking->parent = open_folder(root, path)) < 0)
        unpacking->parent = make_folders(root, path);
    if (unpacking->parent < 0 || fstat(unpacking->parent, &status) != 0)
        return false;
    unpacking->parent_time = status.st_mtim;
    memcpy(unpacking->parent_path, path, strlen(path) + 1);
    return true;
}

static unsigned id_inside(la_int64_t id)
{
    return id >= 0 && id < ID_MAP_COUNT ? (unsigned)id : NOBODY;
}

/* Engines, too, go on without an attribute that the file system or the namespace does not take. */
static bool set_attributes(int fd, struct archive_entry *entry)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        if (tar_keeps_attribute(name) && fsetxattr(fd, name, value, size, 0) != 0 && errno == EDQUOT)
            return false;
    return true;
}

/* fd is -1 for what cannot be opened. The owner comes first, because changing it clears setuid and capabilities. */
static bool set_metadata(const struct unpacking *unpacking, int fd, const char *name, struct archive_entry *entry)
{
    int parent = unpacking->parent;
    uid_t uid = id_inside(archive_entry_uid(entry));
    gid_t gid = id_inside(archive_entry_gid(entry));
    mode_t mode = archive_entry_perm(entry) & ALLPERMS;
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (time.tv_nsec < 0 || time.tv_nsec > 999999999)
        time.tv_nsec = 0;
    const struct timespec times[] = {time, time};
    bool has_one_id = unpacking->request->has_one_id;
    if (fd >= 0)
        return (has_one_id || fchown(fd, uid, gid) == 0) && set_attributes(fd, entry) && fchmod(fd, mode) == 0 &&
               futimens(fd, times) == 0;
    return (has_one_id || fchownat(parent, name, uid, gid, AT_SYMLINK_NOFOLLOW) == 0) &&
           (archive_entry_filetype(entry) == AE_IFLNK || fchmodat(parent, name, mode, 0) == 0) &&
           utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool write_at(int fd, const char *bytes, size_t length, off_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = pwrite(fd, bytes + done, length - done, offset + (off_t)done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static bool write_file(const struct unpacking *unpacking, const char *name, struct archive_entry *entry,
                       cordon_error **error)
{
    auto_close int fd = openat(unpacking->parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    const void *bytes;
    size_t length;
    la_int64_t offset;
    la_int64_t size = archive_entry_size(entry);
    la_int64_t end = 0;
    int status;
    while ((status = archive_read_data_block(unpacking->tar, &bytes, &length, &offset)) == ARCHIVE_OK) {
        if (offset < 0 || offset > size || length > (uint64_t)(size - offset))
            return fail(error, ERROR_INVALID, "the layer is damaged: a file's content lies beyond its size");
        if (!write_at(fd, bytes, length, offset))
            return false;
        end = length ? offset + (la_int64_t)length : end;
    }
    if (status != ARCHIVE_EOF)
        return tar_fail(unpacking->tar, "the layer is damaged", error);
    if (end >= EARLY_FLUSH_SIZE)
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return (end == size || ftruncate(fd, size) == 0) && set_metadata(unpacking, fd, name, entry);
}

static bool write_hard_link(const struct unpacking *unpacking, const char *name, const char *target,
                            cordon_error **error)
{
    char path[PATH_MAX];
    if (!clean_path(path, target, error))
        return false;
    const char *target_name = split_path(path);
    auto_close int folder = open_folder(unpacking->request->into, path);
    if (folder >= 0 && linkat(folder, target_name ? target_name : ".", unpacking->parent, name, 0) == 0)
        return true;
    return errno == ENOENT
               ? fail(error, ERROR_INVALID, "a hard link leads to %.200s, which is not in its layer", target)
               : false;
}

static bool has_opaque_attribute(struct archive_entry *entry)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        if (text_equal(name, OPAQUE_ATTRIBUTE))
            return true;
    return false;
}

static bool write_folder(const struct unpacking *unpacking, const char *name, struct archive_entry *entry)
{
    bool is_opaque = unpacking->request->form == TAR_OVERLAY && has_opaque_attribute(entry);
    if (is_opaque && !tree_remove(unpacking->parent, name))
        return false;
    auto_close int fd = make_folder(unpacking->parent, name);
    return fd >= 0 && (!is_opaque || mark_opaque(fd)) && set_metadata(unpacking, fd, name, entry);
}

/* Fails with EEXIST, having read nothing, if the name is taken. */
static bool write_other(const struct unpacking *unpacking, const char *name, struct archive_entry *entry,
                        cordon_error **error)
{
    int parent = unpacking->parent;
    const char *target = archive_entry_symlink(entry);
    if (archive_entry_hardlink(entry))
        return write_hard_link(unpacking, name, archive_entry_hardlink(entry), error);
    switch (archive_entry_filetype(entry)) {
    case AE_IFREG:
        return write_file(unpacking, name, entry, error);
    case AE_IFLNK:
        return symlinkat(target ? target : "", parent, name) == 0 && set_metadata(unpacking, -1, name, entry);
    case AE_IFIFO:
        return mkfifoat(parent, name, 0600) == 0 && set_metadata(unpacking, -1, name, entry);
    case AE_IFCHR:
        return unpacking->request->form != TAR_OVERLAY || mknodat(parent, name, S_IFCHR, 0) == 0;
    default:
        return true; /* Devices are left out: a sandbox has a /dev of its own. */
    }
}

/* A whiteout hides only what lower layers have, so whatever this layer put there stays. */
static bool write_whiteout(int parent, const char *name, cordon_error **error)
{
    if (text_equal(name, OPAQUE_MARKER))
        return mark_opaque(parent);
    const char *hidden = text_after(name, WHITEOUT_PREFIX);
    if (text_after(hidden, WHITEOUT_PREFIX))
        return true; /* AUFS's own bookkeeping. */
    if (!hidden[0] || text_equal(hidden, ".") || text_equal(hidden, ".."))
        return fail(error, ERROR_INVALID, "the whiteout %s names no file", name);
    if (mknodat(parent, hidden, S_IFCHR, 0) == 0)
        return true;
    if (errno != EEXIST)
        return false;
    auto_close int folder = openat(parent, hidden, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return folder < 0 || mark_opaque(folder);
}

/* Sets either the error or errno. */
static bool write_entry(struct unpacking *unpacking, struct archive_entry *entry, cordon_error **error)
{
    char path[PATH_MAX];
    if (!clean_path(path, archive_entry_pathname(entry), error))
        return false;
    const char *name = split_path(path);
    if (!name)
        return true;
    if (!enter_parent(unpacking, path))
        return false;
    if (unpacking->request->form == TAR_OCI && text_after(name, WHITEOUT_PREFIX))
        return write_whiteout(unpacking->parent, name, error);
    if (archive_entry_filetype(entry) == AE_IFDIR && !archive_entry_hardlink(entry))
        return write_folder(unpacking, name, entry);
    return write_other(unpacking, name, entry, error) ||
           (!*error && errno == EEXIST && tree_remove(unpacking->parent, name) &&
            write_other(unpacking, name, entry, error));
}

static bool write_entries(struct unpacking *unpacking, uint64_t *size, cordon_error **error)
{
    for (size_t count = 0; count <= LAYER_ENTRY_LIMIT; count++) {
        struct archive_entry *entry;
        /* A warning is about a name that is not ASCII, whose bytes are then kept as they are. */
        int status = archive_read_next_header(unpacking->tar, &entry);
        if (status == ARCHIVE_EOF)
            return true;
        if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !archive_entry_pathname(entry) ||
            archive_entry_size(entry) < 0)
            return tar_fail(unpacking->tar, "the layer is damaged", error);
        *size += archive_entry_size(entry) < ENTRY_SIZE ? ENTRY_SIZE : (uint64_t)archive_entry_size(entry);
        if (*size > unpacking->request->size_limit)
            return fail(error, ERROR_EXCEEDED, "the layer is too large");
        if (write_entry(unpacking, entry, error))
            continue;
        bool is_unsupported = !*error && errno == EOPNOTSUPP;
        error_set_errno(error, "cannot unpack %.200s", archive_entry_pathname(entry));
        if (is_unsupported)
            error_hint(error, "set XDG_STATE_HOME to a local file system with extended attributes");
        return false;
    }
    return fail(error, ERROR_EXCEEDED, "a layer has more than %d entries", LAYER_ENTRY_LIMIT);
}

bool unpack_entries(struct archive *tar, const struct unpack_request *request, uint64_t *size, cordon_error **error)
{
    struct unpacking unpacking = {.request = request, .tar = tar, .parent = -1};
    bool is_written = write_entries(&unpacking, size, error);
    leave_parent(&unpacking);
    return is_written;
}
