/* Copies into a sandbox. A link on the host goes in as a link, so that it brings nothing else along. */
#include "base/compat.h"
#include "base/text.h"
#include "sandbox/copy.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

struct source {
    int folder;
    const char *name;
    const char *shown; /* its whole path, for messages */
};

static bool fail_inside(const char *path, cordon_error **error)
{
    handle_name_failure(error, "write", path);
    return false;
}

static bool flush(struct copy *copy, cordon_error **error)
{
    return tree_writer_flush(&copy->writer, error) || fail_inside(copy->writer.failed_path, error);
}

static bool queue(struct copy *copy, const char *path, mode_t mode, const char *bytes, size_t length,
                  cordon_error **error)
{
    return tree_writer_add(&copy->writer, path, mode, bytes, length, error) ||
           fail_inside(copy->writer.failed_path, error);
}

/* A link to target, or a folder if target is "". */
static bool make(struct copy *copy, const char *path, const char *target, mode_t mode, cordon_error **error)
{
    if (copy->is_batched)
        return queue(copy, path, mode, target, strlen(target), error);
    return link_file_make(&copy->helper, path, target, mode, error) || fail_inside(path, error);
}

/* The two paths may be one file of the workspace, which opening it to write would empty. */
static bool is_there_already(struct copy *copy, int fd, uint64_t size, const char *path, char *own)
{
    uint64_t other_size = 0;
    if (!link_file_open(&copy->helper, path, OPEN_TO_READ, 0, &other_size, NULL) || other_size != size)
        return false;
    const struct buffer *chunk = &copy->chunk;
    for (uint64_t at = 0; at < size; at += chunk->length)
        if (!link_file_get(&copy->helper, &copy->chunk, NULL) || chunk->length == 0 ||
            chunk->length > LINK_FILE_LIMIT || pread(fd, own, chunk->length, (off_t)at) != (ssize_t)chunk->length ||
            memcmp(own, chunk->bytes, chunk->length) != 0)
            return false;
    return true;
}

static bool send_file(struct copy *copy, struct source from, const char *path, cordon_error **error)
{
    auto_free char *bytes = malloc(LINK_FILE_LIMIT);
    auto_close int fd = openat(from.folder, from.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (!bytes)
        return fail_no_memory(error);
    if (fd < 0 || fstat(fd, &status) != 0)
        return fail_errno(error, "cannot read %s", from.shown);
    /* Asking for one byte more shows whether the size is true. In /proc it is not. */
    size_t size = (size_t)status.st_size;
    if (copy->is_batched && size < LINK_FILE_LIMIT && pread(fd, bytes, size + 1, 0) == status.st_size)
        return queue(copy, path, S_IFREG | (status.st_mode & ACCESSPERMS), bytes, size, error);
    if (!flush(copy, error))
        return false;
    if (is_there_already(copy, fd, (uint64_t)status.st_size, path, bytes))
        return true;
    if (!link_file_open(&copy->helper, path, OPEN_TO_WRITE, status.st_mode & ACCESSPERMS, NULL, error))
        return fail_inside(path, error);
    for (ssize_t length; (length = read(fd, bytes, LINK_FILE_LIMIT)) != 0;) {
        if (length < 0)
            return fail_errno(error, "cannot read %s", from.shown);
        if (!link_file_put(&copy->helper, bytes, (size_t)length, error))
            return fail_inside(path, error);
    }
    return link_file_finish(&copy->helper, error) || fail_inside(path, error);
}

static bool send_link(struct copy *copy, struct source from, const char *path, cordon_error **error)
{
    char target[PATH_MAX] = "";
    if (readlinkat(from.folder, from.name, target, sizeof target - 1) <= 0)
        return fail_errno(error, "cannot read %s", from.shown);
    return make(copy, path, target, 0, error);
}

static bool send_any(struct copy *copy, struct source from, const char *path, unsigned depth, cordon_error **error);

/* The names are read first, since the copy may be made inside this very folder. */
// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool send_folder(struct copy *copy, struct source from, const char *path, mode_t mode, unsigned depth,
                        cordon_error **error)
{
    auto_close int fd = openat(from.folder, from.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    auto_dir DIR *dir = fd >= 0 ? fdopendir(fd) : NULL;
    if (!dir)
        return fail_errno(error, "cannot read %s", from.shown);
    int folder = take_fd(&fd);
    auto_arena struct arena listing = {0};
    struct strings names = {0};
    for (const struct dirent *entry; errno = 0, (entry = readdir(dir));)
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            strings_add(&listing, &names, entry->d_name);
    if (errno != 0)
        return fail_errno(error, "cannot read %s", from.shown);
    if (!make(copy, path, "", mode | S_IRWXU, error))
        return false;
    copy->is_batched = !copy->helper.lacks_batches;
    list_each (name, &names) {
        auto_arena struct arena arena = {0};
        const char *inner = arena_format(&arena, "%s/%s", path, *name);
        struct source below = {folder, *name, arena_format(&arena, "%s/%s", from.shown, *name)};
        if (!arena_check(&arena, error) || !send_any(copy, below, inner, depth + 1, error))
            return false;
    }
    return arena_check(&listing, error);
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool send_any(struct copy *copy, struct source from, const char *path, unsigned depth, cordon_error **error)
{
    struct stat status;
    if (depth > COPY_DEPTH_LIMIT)
        return fail(error, ERROR_INVALID, "folders nest more than %d deep at %s", COPY_DEPTH_LIMIT, from.shown);
    if (fstatat(from.folder, from.name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return fail_errno(error, "cannot read %s", from.shown);
    if (S_ISDIR(status.st_mode))
        return send_folder(copy, from, path, status.st_mode & ACCESSPERMS, depth, error);
    if (S_ISREG(status.st_mode))
        return send_file(copy, from, path, error);
    if (S_ISLNK(status.st_mode))
        return send_link(copy, from, path, error);
    copy_skip(copy, from.shown);
    return true;
}

/* What was queued before a failure on the host is still written. If that fails too, it is the first failure. */
static bool send_all(struct copy *copy, struct source from, const char *path, cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    bool is_sent = send_any(copy, from, path, 0, &problem);
    if (!copy->writer.failed_path && !flush(copy, error))
        return false;
    error_move(error, &problem);
    return is_sent;
}

bool cordon_sandbox_copy_in(cordon_sandbox *sandbox, const char *host_path, const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *whole = handle_path(sandbox, &arena, path, error);
    if (!whole || !host_path || !host_path[0])
        return fail(error, ERROR_INVALID, "the path on the host is empty");
    const char *folder_path = NULL;
    const char *name = copy_split(&arena, host_path, &folder_path);
    auto_close int folder = arena_check(&arena, error) ? copy_open_folder(folder_path, error) : -1;
    struct copy copy;
    if (folder < 0 || !copy_begin(&copy, sandbox, error))
        return false;
    mode_t mode = 0;
    if (text_ends_with(whole, "/") ||
        (link_file_inspect(&copy.helper, whole, true, &mode, &copy.chunk, NULL) && S_ISDIR(mode)))
        whole = text_equal(name, ".") ? whole : copy_join(&arena, whole, name);
    struct source from = {folder, name, host_path};
    return copy_end(&copy, sandbox, arena_check(&arena, error) && send_all(&copy, from, whole, error), error);
}
