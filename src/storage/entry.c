#include "storage/entry.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"

#include <limits.h>
#include <sys/syscall.h>

#define CHUNK_SIZE 32768

struct entry entry_of(const struct stat *status)
{
    return (struct entry){status->st_mode & (S_IFMT | ENTRY_PERMISSIONS), (uint64_t)status->st_size, status->st_ino,
                          (int64_t)((uint64_t)status->st_mtim.tv_sec * SECOND + (uint64_t)status->st_mtim.tv_nsec),
                          status->st_ctim.tv_sec * SECOND + status->st_ctim.tv_nsec};
}

int entry_open(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(flags | O_CLOEXEC), .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, root, path[0] ? path : ".", &how, sizeof how);
}

int entry_open_parent(int root, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    auto_free char *parent = strndup(path, slash ? (size_t)(slash - path) : 0);
    return parent ? entry_open(root, parent, O_PATH | O_DIRECTORY) : -1;
}

bool entry_read(int root, const char *path, struct entry *entry)
{
    *entry = (struct entry){0};
    struct stat status;
    auto_close int fd = entry_open(root, path, O_PATH | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
    *entry = entry_of(&status);
    return true;
}

bool entry_equal(const struct entry *a, const struct entry *b)
{
    return a->mode == b->mode && (S_ISDIR(a->mode) || (a->size == b->size && a->inode == b->inode &&
                                                       a->modified == b->modified && a->changed == b->changed));
}

/* A running command may have put a FIFO there since the file was listed. */
static int open_file(int root, const char *path, struct stat *status)
{
    auto_close int fd = entry_open(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, status) != 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status->st_mode) ? take_fd(&fd) : -1;
}

bool entry_content(int root, const char *path, mode_t mode, struct buffer *content)
{
    if (S_ISLNK(mode)) {
        char text[PATH_MAX];
        auto_close int link = entry_open(root, path, O_PATH | O_NOFOLLOW);
        ssize_t length = link < 0 ? -1 : readlinkat(link, "", text, sizeof text);
        return length >= 0 && buffer_append(content, text, (size_t)length);
    }
    struct stat status;
    auto_close int fd = open_file(root, path, &status);
    return fd >= 0 && file_read_fd(fd, content);
}

bool entry_write_sparse(int fd, const char *bytes, size_t length)
{
    for (size_t done = 0, count; done < length; done += count) {
        const char *chunk = bytes + done;
        count = length - done < CHUNK_SIZE ? length - done : CHUNK_SIZE;
        if (chunk[0] == 0 && memcmp(chunk, chunk + 1, count - 1) == 0) {
            off_t end = lseek(fd, (off_t)count, SEEK_CUR);
            if (end < 0 || ftruncate(fd, end) != 0)
                return false;
        } else if (!fd_write_all(fd, chunk, count)) {
            return false;
        }
    }
    return true;
}

static bool copy_bytes(int from, int to)
{
    char chunk[CHUNK_SIZE];
    for (;;) {
        ssize_t count = read(from, chunk, sizeof chunk);
        if (count <= 0 || !entry_write_sparse(to, chunk, (size_t)count))
            return count == 0;
    }
}

bool entry_copy(int root, const char *path, mode_t mode, int folder, const char *name)
{
    if (S_ISLNK(mode)) {
        auto_buffer struct buffer text = BUFFER_UP_TO(PATH_MAX);
        return entry_content(root, path, mode, &text) && symlinkat(buffer_text(&text), folder, name) == 0;
    }
    struct stat status;
    auto_close int from = open_file(root, path, &status);
    auto_close int to = from < 0 ? -1 : openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to >= 0 && copy_bytes(from, to) && fchmod(to, mode & ENTRY_PERMISSIONS) == 0 &&
           futimens(to, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, status.st_mtim}) == 0;
}

bool entry_copy_even_unreadable(int root, const char *path, mode_t mode, int folder, const char *name)
{
    if (entry_copy(root, path, mode, folder, name))
        return true;
    if (errno != EACCES || !S_ISREG(mode) || (mode & S_IRUSR))
        return false;
    char through[64];
    auto_close int fd = entry_open(root, path, O_PATH);
    if (fd < 0 || !text_format(through, sizeof through, "/proc/thread-self/fd/%d", fd) || chmod(through, S_IRUSR) != 0)
        return false;
    bool is_copied = entry_copy(root, path, mode, folder, name);
    return chmod(through, mode & ENTRY_PERMISSIONS) == 0 && is_copied;
}

bool entry_same_content(int root, int other_root, const char *path, mode_t mode)
{
    if (S_ISLNK(mode)) {
        auto_buffer struct buffer one = BUFFER_UP_TO(PATH_MAX);
        auto_buffer struct buffer other = BUFFER_UP_TO(PATH_MAX);
        return entry_content(root, path, mode, &one) && entry_content(other_root, path, mode, &other) &&
               text_equal(buffer_text(&one), buffer_text(&other));
    }
    struct stat status;
    auto_close int one = open_file(root, path, &status);
    auto_close int other = open_file(other_root, path, &status);
    char chunks[2][CHUNK_SIZE / 2];
    while (one >= 0 && other >= 0) {
        ssize_t count = read(one, chunks[0], sizeof chunks[0]);
        if (count < 0 || read(other, chunks[1], sizeof chunks[1]) != count ||
            memcmp(chunks[0], chunks[1], (size_t)count) != 0)
            return false;
        if (count == 0)
            return true;
    }
    return false;
}

bool entry_list(struct arena *arena, int root, const char *path, struct strings *names)
{
    auto_dir DIR *dir = folder_from_fd(entry_open(root, path, O_RDONLY | O_DIRECTORY));
    if (!dir)
        return false;
    for (const struct dirent *found; (found = folder_next(dir));)
        strings_add(arena, names, found->d_name);
    return errno == 0;
}

const char *entry_path(struct arena *arena, const char *folder, const char *name)
{
    return arena_format(arena, "%s%s%s", folder, folder[0] ? "/" : "", name);
}

bool entry_within(const char *path, const char *folder)
{
    const char *rest = text_after(path, folder);
    return rest && (!folder[0] || !rest[0] || rest[0] == '/');
}
