#include "init/store_files.h"

#include "base/arena.h"
#include "base/compat.h"
#include "base/file.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define STREAM_BUFFER_SIZE ((size_t)64 << 10)

static char stream_buffer[STREAM_BUFFER_SIZE];

struct node {
    const char *path;
    mode_t mode;
    uid_t uid;
    gid_t gid;
    struct timespec modified;
};

struct nodes LIST_OF(struct node);

static bool give_away(const char *path, uid_t uid, gid_t gid)
{
    return geteuid() != 0 || lchown(path, uid, gid) == 0 || errno == EPERM || errno == EINVAL;
}

bool store_make_node(char *path, mode_t mode, uid_t uid, gid_t gid)
{
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool is_there = mkdir(path, 0755) == 0 ? give_away(path, uid, gid) : errno == EEXIST;
        *slash = '/';
        if (!is_there)
            return false;
    }
    bool is_made = S_ISDIR(mode) ? mkdir(path, 0700) == 0 : file_create(AT_FDCWD, path, "", 0, 0600);
    return is_made ? chmod(path, mode & ALLPERMS) == 0 && give_away(path, uid, gid) : errno == EEXIST;
}

static bool finish_node(const struct node *node)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, node->modified};
    return (S_ISLNK(node->mode) || chmod(node->path, node->mode & ALLPERMS) == 0) &&
           utimensat(AT_FDCWD, node->path, times, AT_SYMLINK_NOFOLLOW) == 0 &&
           give_away(node->path, node->uid, node->gid);
}

static bool unpack_entry(const struct tar_entry *entry)
{
    if (S_ISDIR(entry->mode))
        return mkdir(entry->path, 0700) == 0 || errno == EEXIST;
    if (S_ISLNK(entry->mode))
        return symlink(entry->link, entry->path) == 0;
    auto_close int fd = open(entry->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd >= 0 && tar_read_content(fd, entry->size);
}

/* Folders get their modes last, since one may forbid writing. */
bool store_unpack(cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct nodes folders = {0};
    static struct tar_entry entry;
    (void)setvbuf(stdin, stream_buffer, _IOFBF, sizeof stream_buffer);
    for (;;) {
        if (!tar_read_header(&entry))
            return fail_errno(error, "cannot read the archive");
        if (!entry.mode)
            break;
        struct node node = {entry.path, entry.mode, entry.uid, entry.gid, entry.modified};
        if (!unpack_entry(&entry) || (!S_ISDIR(entry.mode) && !finish_node(&node)))
            return fail_errno(error, "cannot write %s", entry.path);
        if (S_ISDIR(entry.mode)) {
            node.path = arena_copy(&arena, entry.path);
            list_add(&arena, &folders, node);
        }
    }
    if (!arena_check(&arena, error))
        return false;
    for (size_t i = folders.count; i-- > 0;)
        if (!finish_node(&folders.items[i]))
            return fail_errno(error, "cannot write %s", folders.items[i].path);
    return true;
}

static bool pack_entry(struct tar_entry *entry, int folder, const char *name);

/* On failure, the entry's path is the one that failed. */
static bool pack_folder(struct tar_entry *entry, const char *path)
{
    size_t length = strlen(entry->path);
    auto_dir DIR *folder = opendir(path);
    while (folder) {
        const struct dirent *found = folder_next(folder);
        if (!found)
            return errno == 0;
        errno = ENAMETOOLONG;
        if (!text_format(entry->path + length, PATH_MAX - length, "/%s", found->d_name) ||
            !pack_entry(entry, dirfd(folder), found->d_name))
            return false;
    }
    return false;
}

static bool pack_file(const char *path, uint64_t size)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && tar_write_content(fd, size);
}

/* What a command has made unreadable is opened up while it is packed. */
static bool pack_entry(struct tar_entry *entry, int folder, const char *name)
{
    struct stat status;
    auto_close int place = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0 || fstat(place, &status) != 0)
        return errno == ENOENT && folder != AT_FDCWD;
    if (S_ISSOCK(status.st_mode))
        return true;
    ssize_t length = S_ISLNK(status.st_mode) ? readlinkat(place, "", entry->link, PATH_MAX - 1) : 0;
    if (length < 0)
        return false;
    entry->link[length] = '\0';
    entry->mode = status.st_mode;
    entry->size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    entry->modified = status.st_mtim;
    if (!tar_write_header(entry))
        return false;
    if (!S_ISDIR(status.st_mode) && !entry->size)
        return true;

    char path[32];
    text_format(path, sizeof path, "/proc/self/fd/%d", place);
    mode_t needed = S_ISDIR(status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    bool is_opened = (status.st_mode & needed) != needed && chmod(path, (status.st_mode & ALLPERMS) | needed) == 0;
    bool ok = S_ISDIR(status.st_mode) ? pack_folder(entry, path) : pack_file(path, entry->size);
    int cause = errno;
    if (is_opened)
        chmod(path, status.st_mode & ALLPERMS);
    errno = cause;
    return ok;
}

bool store_pack(const char *part, cordon_error **error)
{
    static struct tar_entry entry;
    (void)setvbuf(stdout, stream_buffer, _IOFBF, sizeof stream_buffer);
    text_format(entry.path, sizeof entry.path, "%s", part);
    if (pack_entry(&entry, AT_FDCWD, part) && tar_write_end())
        return true;
    const char *slash = strchr(entry.path, '/');
    const char *path = slash ? slash + 1 : ".";
    return errno == ESTALE ? fail(error, ERROR_SYSTEM, "%s changed while it was read", path)
                           : fail_errno(error, "cannot pack %.200s", path);
}

bool store_has_progressed(void)
{
    static uint64_t seen;
    uint64_t before = seen;
    seen = tar_bytes_written();
    return seen != before;
}
