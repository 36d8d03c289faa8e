#include "storage/relocate.h"

#include "base/file.h"
#include "storage/entry.h"

#include <linux/fs.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

/* What a folder hands down to new entries. */
struct inheritance {
    struct stat status;
    int flags;
};

/* False if it may hand down more than this tells: ACLs and security labels are extended attributes. */
static bool read_inheritance(int folder, struct inheritance *found)
{
    *found = (struct inheritance){0};
    auto_close int fd = entry_open(folder, "", O_RDONLY | O_DIRECTORY);
    if (fd < 0 || fstat(fd, &found->status) != 0 || (found->status.st_mode & S_ISGID))
        return false;
    /* The request does not fit musl's ioctl, and base/compat.h cannot be included with linux/fs.h. */
    if (syscall(SYS_ioctl, fd, FS_IOC_GETFLAGS, &found->flags) == 0)
        found->flags &= ~(FS_INDEX_FL | FS_EXTENT_FL | FS_INLINE_DATA_FL);
    ssize_t size = flistxattr(fd, NULL, 0);
    return size == 0 || (size < 0 && errno == EOPNOTSUPP);
}

/* Some mounts give every new file the group of its folder. Root sets the group anyway. */
bool relocate_can_rename(int from, int to)
{
    struct inheritance one;
    struct inheritance other;
    return read_inheritance(from, &one) && read_inheritance(to, &other) && one.status.st_dev == other.status.st_dev &&
           one.flags == other.flags && (geteuid() == 0 || one.status.st_gid == other.status.st_gid);
}

static bool set_owner(int folder, const char *name, const struct stat *owner)
{
    return !owner || fchownat(folder, name, owner->st_uid, owner->st_gid, AT_SYMLINK_NOFOLLOW) == 0 || errno == EPERM ||
           errno == EINVAL;
}

// NOLINTNEXTLINE(misc-no-recursion): whoever filled the private folder has bounded its depth
static bool set_owners(int folder, const char *name, const struct stat *owner)
{
    auto_dir DIR *dir = folder_open(folder, name);
    if (!dir)
        return errno == ENOTDIR && set_owner(folder, name, owner);
    for (const struct dirent *entry; (entry = folder_next(dir));) {
        bool may_be_folder = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;
        if (!(may_be_folder ? set_owners : set_owner)(dirfd(dir), entry->d_name, owner))
            return false;
    }
    return errno == 0 && set_owner(folder, name, owner);
}

/* A command may be able to reach the copy, so it is made by descriptors and through no link. */
// NOLINTNEXTLINE(misc-no-recursion): whoever filled the private folder has bounded its depth
static bool copy_tree(int from, const char *path, int to, const char *name, const struct stat *owner)
{
    struct stat status;
    if (fstatat(from, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (!S_ISDIR(status.st_mode))
        return entry_copy_even_unreadable(from, path, status.st_mode, to, name) && set_owner(to, name, owner);
    auto_dir DIR *dir = folder_open(from, path);
    auto_close int made = dir && mkdirat(to, name, 0700) == 0 ? openat(to, name, OPEN_FOLDER) : -1;
    if (made < 0)
        return false;
    for (const struct dirent *entry; (entry = folder_next(dir));)
        if (!copy_tree(dirfd(dir), entry->d_name, made, entry->d_name, owner))
            return false;
    /* A folder keeps the setgid bit that it inherited. */
    struct stat now;
    return errno == 0 && set_owner(made, ".", owner) && fstat(made, &now) == 0 &&
           fchmod(made, (status.st_mode & ENTRY_PERMISSIONS) | (now.st_mode & S_ISGID)) == 0;
}

bool relocate_folder(int from, const char *path, int to, const char *name, bool can_rename)
{
    const char *last;
    struct stat made;
    struct stat place;
    auto_close int parent = entry_open_parent(from, path, &last);
    if (parent < 0 || fstatat(parent, last, &made, AT_SYMLINK_NOFOLLOW) != 0 || fstat(to, &place) != 0)
        return false;
    const struct stat *owner = geteuid() == 0 ? &place : NULL;
    bool needs_owner = owner && (made.st_uid != place.st_uid || made.st_gid != place.st_gid);
    return (can_rename && (!needs_owner || set_owners(parent, last, owner)) && renameat(parent, last, to, name) == 0) ||
           copy_tree(parent, last, to, name, owner);
}
