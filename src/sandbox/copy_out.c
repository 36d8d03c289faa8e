/* Copies out of a sandbox. Every name, mode and byte that it sends is untrusted. */
#include "base/fd.h"
#include "base/text.h"
#include "sandbox/copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define LISTING_LIMIT ((size_t)64 << 20)
#define TEMPORARY_PREFIX ".cordon-cp-"

struct target {
    int folder;
    const char *name;
    const char *shown; /* its whole path, for messages */
};

static bool fail_inside(const char *path, cordon_error **error)
{
    handle_name_failure(error, "read", path);
    return false;
}

/* A file that grows meanwhile is cut at the size that it had. */
static bool receive_content(struct copy *copy, const char *path, int fd, const char *shown, cordon_error **error)
{
    uint64_t left = 0;
    if (!link_file_open(&copy->helper, path, OPEN_TO_READ, 0, &left, error))
        return fail_inside(path, error);
    while (left > 0) {
        if (!link_file_get(&copy->helper, &copy->chunk, error))
            return fail_inside(path, error);
        size_t length = copy->chunk.length < left ? copy->chunk.length : left;
        if (!fd_write_all(fd, copy->chunk.bytes, length))
            return fail_errno(error, "cannot write %s", shown);
        left = length ? left - length : 0;
    }
    return true;
}

/* By a rename, so that what was there is never written through, and outlasts a copy that fails. */
static bool receive_leaf(struct copy *copy, const char *path, mode_t mode, struct target to, cordon_error **error)
{
    char temporary[sizeof TEMPORARY_PREFIX + 16] = TEMPORARY_PREFIX;
    if (!text_random(temporary + strlen(TEMPORARY_PREFIX), 17))
        return fail_errno(error, "cannot write %s", to.shown);
    bool is_made = false;
    if (S_ISLNK(mode)) {
        is_made = symlinkat(buffer_text(&copy->chunk), to.folder, temporary) == 0;
    } else {
        auto_close int fd = openat(to.folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & ACCESSPERMS);
        is_made = fd >= 0 && receive_content(copy, path, fd, to.shown, error) && close(take_fd(&fd)) == 0;
    }
    if (is_made && renameat(to.folder, temporary, to.folder, to.name) == 0)
        return true;
    error_set_errno(error, "cannot write %s", to.shown);
    unlinkat(to.folder, temporary, 0);
    return false;
}

static bool receive_names(struct copy *copy, const char *path, struct buffer *names, cordon_error **error)
{
    if (!link_file_open(&copy->helper, path, OPEN_TO_LIST, 0, NULL, error))
        return fail_inside(path, error);
    do {
        if (!link_file_get(&copy->helper, &copy->chunk, error))
            return fail_inside(path, error);
        if (!buffer_append(names, buffer_text(&copy->chunk), copy->chunk.length))
            return fail(error, ERROR_NO_MEMORY, "the names in %s take more than 64 MiB", path);
    } while (copy->chunk.length > 0);
    return true;
}

static bool receive(struct copy *copy, const char *path, struct target to, unsigned depth, cordon_error **error);

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_folder(struct copy *copy, const char *path, mode_t mode, struct target to, unsigned depth,
                           cordon_error **error)
{
    auto_buffer struct buffer names = BUFFER_UP_TO(LISTING_LIMIT);
    if (!receive_names(copy, path, &names, error))
        return false;
    if (mkdirat(to.folder, to.name, (mode & ACCESSPERMS) | S_IRWXU) != 0 && errno != EEXIST)
        return fail_errno(error, "cannot make %s", to.shown);
    auto_close int folder = openat(to.folder, to.name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return fail_errno(error, "cannot open the folder %s", to.shown);
    for (size_t at = 0; at < names.length; at += strlen(names.bytes + at) + 1) {
        const char *name = names.bytes + at;
        if (!name[0] || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
            return fail(error, ERROR_PROTOCOL, "the sandbox listed an impossible name in %s", path);
        auto_arena struct arena arena = {0};
        const char *inner = arena_format(&arena, "%s/%s", path, name);
        struct target below = {folder, name, arena_format(&arena, "%s/%s", to.shown, name)};
        if (!arena_check(&arena, error) || !receive(copy, inner, below, depth + 1, error))
            return false;
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive(struct copy *copy, const char *path, struct target to, unsigned depth, cordon_error **error)
{
    mode_t mode = 0;
    if (depth > COPY_DEPTH_LIMIT)
        return fail(error, ERROR_INVALID, "folders nest more than %d deep at %s", COPY_DEPTH_LIMIT, path);
    if (!link_file_inspect(&copy->helper, path, depth == 0, &mode, &copy->chunk, error))
        return fail_inside(path, error);
    struct stat status;
    if (!S_ISLNK(mode) && fstatat(to.folder, to.name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
        return fail_with_hint(error, ERROR_DENIED, "remove the link, or name what it points to",
                              "%s is a link, and cordon writes through none", to.shown);
    if (S_ISDIR(mode))
        return receive_folder(copy, path, mode, to, depth, error);
    if (S_ISREG(mode) || S_ISLNK(mode))
        return receive_leaf(copy, path, mode, to, error);
    copy_skip(copy, path);
    return true;
}

bool cordon_sandbox_copy_out(cordon_sandbox *sandbox, const char *path, const char *host_path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *whole = handle_path(sandbox, &arena, path, error);
    if (!whole || !host_path || !host_path[0])
        return fail(error, ERROR_INVALID, "the path on the host is empty");
    const char *folder_path = NULL;
    struct target to = {.shown = host_path};
    struct stat status;
    if (text_ends_with(host_path, "/") || (lstat(host_path, &status) == 0 && S_ISDIR(status.st_mode))) {
        to.name = copy_split(&arena, whole, &folder_path);
        to.shown = arena_format(&arena, "%s/%s", host_path, to.name);
        folder_path = host_path;
    } else {
        to.name = copy_split(&arena, host_path, &folder_path);
    }
    auto_close int folder = arena_check(&arena, error) ? copy_open_folder(folder_path, error) : -1;
    to.folder = folder;
    struct copy copy;
    return folder >= 0 && copy_begin(&copy, sandbox, error) &&
           copy_end(&copy, sandbox, receive(&copy, whole, to, 0, error), error);
}
