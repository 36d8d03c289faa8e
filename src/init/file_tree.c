#include "init/file_tree.h"

#include "base/fd.h"
#include "base/file.h"
#include "init/files.h"

#include <string.h>
#include <sys/stat.h>

struct tree_walk {
    DIR *folders[LINK_TREE_DEPTH_LIMIT + 1];
    size_t depth; /* how many are open */
    int file;
    uint64_t left; /* bytes of that file */
    struct stat program;
    char chunk[LINK_FILE_LIMIT];
};

static void end_walk(struct init *init)
{
    struct tree_walk *walk = take(init->walk);
    if (!walk)
        return;
    while (walk->depth > 0)
        closedir(walk->folders[--walk->depth]);
    close_fd(&walk->file);
    free(walk);
}

static bool enter(struct tree_walk *walk, int fd)
{
    DIR *dir = folder_from_fd(fd);
    if (dir)
        walk->folders[walk->depth++] = dir;
    return dir != NULL;
}

static bool begin_walk(struct init *init, const char *path)
{
    end_walk(init);
    struct tree_walk *walk = init->walk = calloc(1, sizeof *walk);
    if (!walk)
        return false;
    walk->file = -1;
    walk->program = files_own_program();
    struct stat status;
    return enter(walk, files_open_plain(path, O_RDONLY | O_DIRECTORY, 0, &status));
}

static void add_record(struct frame *batch, uint64_t number, const char *bytes, size_t length)
{
    frame_add_number(batch, 0);
    frame_add_number(batch, number);
    frame_add_bytes(batch, bytes, length);
}

/* The name may mean something else by now, so the kind is checked again. */
static int open_found(const struct tree_walk *walk, int folder, const char *name, int flags, struct stat *status)
{
    mode_t kind = status->st_mode & S_IFMT;
    auto_close int fd = openat(folder, name, flags | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, status) != 0)
        return -1;
    bool is_own = files_is_own(fd, status, &walk->program);
    errno = is_own ? EACCES : EINVAL;
    return !is_own && (status->st_mode & S_IFMT) == kind ? take_fd(&fd) : -1;
}

static bool add_link(const struct tree_walk *walk, struct frame *batch, int folder, const char *name,
                     struct stat *status)
{
    char target[PATH_MAX];
    auto_close int fd = open_found(walk, folder, name, O_PATH, status);
    ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof target - 1);
    if (length > 0)
        add_record(batch, status->st_mode, target, (size_t)length);
    return length > 0;
}

static bool add_entry(struct tree_walk *walk, struct frame *batch)
{
    DIR *dir = walk->folders[walk->depth - 1];
    const struct dirent *entry = folder_next(dir);
    if (!entry && errno)
        return false;
    const char *name = entry ? entry->d_name : "";
    add_record(batch, 0, name, strlen(name));
    if (!entry) {
        closedir(walk->folders[--walk->depth]);
        return true;
    }
    struct stat status;
    errno = ELOOP;
    if (walk->depth > LINK_TREE_DEPTH_LIMIT || fstatat(dirfd(dir), name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (S_ISLNK(status.st_mode))
        return add_link(walk, batch, dirfd(dir), name, &status);
    add_record(batch, status.st_mode, "", 0);
    if (S_ISDIR(status.st_mode))
        return enter(walk, open_found(walk, dirfd(dir), name, O_RDONLY | O_DIRECTORY, &status));
    if (!S_ISREG(status.st_mode))
        return true;
    auto_close int fd = open_found(walk, dirfd(dir), name, O_RDONLY | O_NONBLOCK | O_NOCTTY, &status);
    if (fd < 0)
        return false;
    walk->left = (uint64_t)status.st_size;
    walk->file = walk->left > 0 ? take_fd(&fd) : -1;
    add_record(batch, walk->left, "", 0);
    return true;
}

static bool add_content(struct tree_walk *walk, struct frame *batch)
{
    ssize_t length = read(walk->file, walk->chunk, walk->left < LINK_FILE_LIMIT ? walk->left : LINK_FILE_LIMIT);
    if (length < 0)
        return false;
    add_record(batch, 0, walk->chunk, (size_t)length);
    walk->left -= (uint64_t)length;
    if (length == 0 || walk->left == 0)
        close_fd(&walk->file);
    return true;
}

/* False once the walk has ended. */
static bool fill_batch(struct tree_walk *walk, struct frame *batch)
{
    for (size_t i = 0; i < LINK_BATCH_STEP_LIMIT && batch->payload.length < LINK_FILE_LIMIT && walk->depth > 0; i++) {
        if (walk->file >= 0 ? add_content(walk, batch) : add_entry(walk, batch))
            continue;
        frame_add_number(batch, (uint64_t)errno);
        return false;
    }
    return walk->depth > 0;
}

void file_tree_read(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    bool is_walking = files_are_in_order(init, request) && (!path[0] || begin_walk(init, path));
    auto_frame struct frame batch = frame_new(MESSAGE_DONE, request->id);
    int cause = errno;
    if (!is_walking || (init->walk && !fill_batch(init->walk, &batch)))
        end_walk(init);
    errno = cause;
    files_answer(init, request, is_walking, &batch);
}

/* The two paths of a copy may be one file of the workspace, so a file that has these bytes is left alone. */
static bool holds(const char *path, const char *bytes, size_t length)
{
    struct stat status;
    auto_buffer struct buffer content = BUFFER_UP_TO(length);
    auto_close int fd = files_open_plain(path, O_RDONLY, 0, &status);
    return fd >= 0 && (uint64_t)status.st_size == length && file_read_fd(fd, &content) && content.length == length &&
           memcmp(buffer_text(&content), bytes, length) == 0;
}

/* All the bytes are here, and a new name has no old content to keep, so it needs no draft. */
static bool write_file(struct init *init, const char *path, mode_t mode, const char *bytes, size_t length)
{
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return holds(path, bytes, length) || files_write_whole(init, path, mode, bytes, length);
    if (fd_write_all(fd, bytes, length) && close(take_fd(&fd)) == 0)
        return true;
    int cause = errno;
    filter_unlink(&init->filter, path);
    errno = cause;
    return false;
}

static bool write_entry(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    mode_t mode = (mode_t)frame_number(request);
    size_t length = 0;
    const char *bytes = frame_bytes(request, &length);
    errno = EPROTO;
    return !request->malformed && (S_ISREG(mode) ? write_file(init, path, mode & ACCESSPERMS, bytes, length)
                                                 : files_make_entry(init, path, bytes, mode & ACCESSPERMS));
}

void file_tree_write(struct init *init, struct frame *request)
{
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    if (!init->is_helper) {
        errno = EPROTO;
        files_answer(init, request, false, &done);
        return;
    }
    umask(frame_number(request) & ACCESSPERMS);
    uint64_t count = 0;
    int cause = 0;
    while (!cause && !frame_is_whole(request)) {
        if (write_entry(init, request))
            count++;
        else
            cause = errno ? errno : EIO;
    }
    frame_add_number(&done, count);
    frame_add_number(&done, (uint64_t)cause);
    files_answer(init, request, true, &done);
}
