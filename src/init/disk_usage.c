#include "init/disk_usage.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Each level holds a descriptor. */
#define DEPTH_LIMIT 256
/* Beyond this many, a file that several descriptors share counts once for each. */
#define KNOWN_FILE_LIMIT 4096
#define DELETED_SUFFIX " (deleted)"

struct walk {
    dev_t device;
    struct timespec since;
    bool only_changed;
    uint64_t enough;
    struct disk_usage usage;
};

/* No program can set a file's ctime. */
static bool has_changed(const struct stat *status, struct timespec since)
{
    return status->st_ctim.tv_sec != since.tv_sec ? status->st_ctim.tv_sec > since.tv_sec
                                                  : status->st_ctim.tv_nsec >= since.tv_nsec;
}

static uint64_t cost_of(const struct stat *status)
{
    uint64_t names = S_ISDIR(status->st_mode) || status->st_nlink == 0 ? 1 : status->st_nlink;
    return (uint64_t)status->st_blocks * 512 / names + DISK_INODE_COST;
}

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_LIMIT bounds it
static void visit(struct walk *walk, int parent, const char *name, const struct stat *status, unsigned depth)
{
    bool is_changed = has_changed(status, walk->since);
    if (S_ISDIR(status->st_mode) && status->st_dev != walk->device)
        return;
    if (is_changed || !walk->only_changed)
        walk->usage.bytes += cost_of(status);
    if (!S_ISDIR(status->st_mode))
        return;
    auto_dir DIR *folder = depth < DEPTH_LIMIT ? folder_open(parent, name) : NULL;
    walk->usage.is_partial |= !folder && is_changed && (depth == DEPTH_LIMIT || errno != ENOENT);
    for (const struct dirent *entry; folder && walk->usage.bytes <= walk->enough && (entry = folder_next(folder));) {
        struct stat below;
        if (fstatat(dirfd(folder), entry->d_name, &below, AT_SYMLINK_NOFOLLOW) == 0)
            visit(walk, dirfd(folder), entry->d_name, &below, depth + 1);
        else
            walk->usage.is_partial |= is_changed && errno != ENOENT;
    }
}

struct disk_usage disk_usage_of_tree(const char *path, struct timespec since, bool only_changed, uint64_t enough)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return (struct disk_usage){.is_partial = true};
    struct walk walk = {status.st_dev, since, only_changed, enough, {0}};
    visit(&walk, AT_FDCWD, path, &status, 0);
    return walk.usage;
}

struct deleted {
    struct timespec since;
    uint64_t bytes;
    size_t count;
    struct {
        dev_t device;
        ino_t inode;
    } known[KNOWN_FILE_LIMIT];
};

/* The link's text is asked, since a FUSE file system may go on giving a deleted file its old count of links. */
static bool is_deleted(int descriptors, const char *name)
{
    char target[PATH_MAX + sizeof DELETED_SUFFIX];
    ssize_t length = readlinkat(descriptors, name, target, sizeof target);
    ssize_t suffix = sizeof DELETED_SUFFIX - 1;
    return length > suffix && memcmp(target + length - suffix, DELETED_SUFFIX, (size_t)suffix) == 0;
}

static void add_descriptor(struct deleted *deleted, int descriptors, const char *name)
{
    auto_close int fd = is_deleted(descriptors, name) ? openat(descriptors, name, O_PATH | O_CLOEXEC) : -1;
    struct stat status;
    struct statfs system;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || !has_changed(&status, deleted->since) ||
        (fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC))
        return;
    for (size_t i = 0; i < deleted->count; i++)
        if (deleted->known[i].device == status.st_dev && deleted->known[i].inode == status.st_ino)
            return;
    if (deleted->count < KNOWN_FILE_LIMIT) {
        deleted->known[deleted->count].device = status.st_dev;
        deleted->known[deleted->count++].inode = status.st_ino;
    }
    deleted->bytes += cost_of(&status);
}

static void add_process(struct deleted *deleted, const char *path)
{
    auto_dir DIR *descriptors = folder_open(AT_FDCWD, path);
    for (const struct dirent *entry; descriptors && (entry = readdir(descriptors));)
        add_descriptor(deleted, dirfd(descriptors), entry->d_name);
}

/* The kernel shows a process's descriptors only to its own user and group. A change of ids resets the dumpable flag. */
static void look_as(uid_t user, gid_t group)
{
    setfsgid(group);
    setfsuid(user);
    prctl(PR_SET_DUMPABLE, 0);
}

uint64_t disk_usage_of_deleted(const struct process_stats *stats, struct timespec since)
{
    static struct deleted deleted;
    deleted.since = since;
    deleted.bytes = deleted.count = 0;
    list_each (process, &stats->commands) {
        char path[64];
        struct stat owner;
        text_format(path, sizeof path, "/proc/%s/fd", process->folder);
        if (stat(path, &owner) != 0)
            continue;
        bool is_other = owner.st_uid != geteuid() || owner.st_gid != getegid();
        if (is_other)
            look_as(owner.st_uid, owner.st_gid);
        add_process(&deleted, path);
        if (is_other)
            look_as(geteuid(), getegid());
    }
    return deleted.bytes;
}
