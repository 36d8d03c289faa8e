#include "base/file.h"

#include "base/fd.h"
#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define OPEN_FOLDER_LIMIT 32

static bool fail_with(int number)
{
    errno = number;
    return false;
}

bool file_read_fd(int fd, struct buffer *content)
{
    char chunk[8192];
    for (;;) {
        ssize_t count = read(fd, chunk, sizeof chunk);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return count == 0;
        if (!buffer_append(content, chunk, (size_t)count))
            return fail_with((size_t)count > content->limit - content->length ? EFBIG : ENOMEM);
    }
}

bool file_read(int folder, const char *path, struct buffer *content)
{
    auto_close int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return false;
    if (!S_ISREG(status.st_mode))
        return fail_with(S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
    return file_read_fd(fd, content);
}

static int create(int folder, const char *path, const void *bytes, size_t length, mode_t mode)
{
    auto_close int fd = openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd >= 0 && fchmod(fd, mode) == 0 && fd_write_all(fd, bytes, length) ? take_fd(&fd) : -1;
}

bool file_create(int folder, const char *path, const void *bytes, size_t length, mode_t mode)
{
    auto_close int fd = create(folder, path, bytes, length, mode);
    return fd >= 0;
}

bool file_replace(int folder, const char *path, const void *bytes, size_t length, mode_t mode)
{
    char suffix[13];
    char draft[PATH_MAX];
    if (!text_random(suffix, sizeof suffix))
        return false;
    if (!text_format(draft, sizeof draft, "%s.%s.tmp", path, suffix))
        return fail_with(ENAMETOOLONG);

    auto_close int fd = create(folder, draft, bytes, length, mode);
    if (fd >= 0 && fsync(fd) == 0 && renameat(folder, draft, folder, path) == 0)
        return true;
    int cause = errno;
    unlinkat(folder, draft, 0);
    return fail_with(cause);
}

bool file_write_text(int folder, const char *path, const char *text)
{
    auto_close int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && fd_write_all(fd, text, strlen(text));
}

DIR *folder_open(int folder, const char *path)
{
    return folder_from_fd(openat(folder, path, OPEN_FOLDER));
}

DIR *folder_from_fd(int fd)
{
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        close_fd(&fd);
    return dir;
}

const struct dirent *folder_next(DIR *dir)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry || !(text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..")))
            return entry;
    }
}

bool folder_make(int folder, const char *path, mode_t mode)
{
    if (mkdirat(folder, path, mode) == 0 || errno == EEXIST)
        return true;
    if (errno != ENOENT || !path[0])
        return false;

    char partial[PATH_MAX];
    if (!text_format(partial, sizeof partial, "%s", path))
        return fail_with(ENAMETOOLONG);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(folder, partial, mode) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return mkdirat(folder, path, mode) == 0 || errno == EEXIST;
}

struct removal {
    int top;        /* the outermost folder, while it is open */
    bool has_moved; /* a folder was moved there, so it must be listed again */
};

/* A folder that lies too deep is moved to the top, so that any depth takes only a few descriptors. */
static bool move_to_top(struct removal *removal, int folder, const char *name)
{
    char unique[33];
    removal->has_moved = true;
    return text_random(unique, sizeof unique) && (renameat(folder, name, removal->top, unique) == 0 || errno == ENOENT);
}

static bool remove_below(struct removal *removal, int folder, const char *path, unsigned depth)
{
    if (unlinkat(folder, path, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;

    /* Tools such as Go leave read-only folders, which even their owner cannot empty. */
    if (fchmodat(folder, path, 0700, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT)
        return true;
    if (depth == OPEN_FOLDER_LIMIT)
        return move_to_top(removal, folder, path);
    auto_dir DIR *dir = folder_open(folder, path);
    if (!dir)
        return errno == ENOENT;
    if (depth == 0)
        removal->top = dirfd(dir);
    for (const struct dirent *entry; (entry = folder_next(dir));)
        if (!remove_below(removal, dirfd(dir), entry->d_name, depth + 1))
            return false;
    return (depth == 0 && removal->has_moved) || unlinkat(folder, path, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

bool tree_remove(int folder, const char *path)
{
    for (;;) {
        struct removal removal = {.top = -1};
        if (!remove_below(&removal, folder, path, 0))
            return false;
        if (!removal.has_moved)
            return true;
    }
}
