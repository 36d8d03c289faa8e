/*
 * Copies out of a sandbox. Every name, mode and byte that it sends is untrusted. The files are received in the state
 * folder, and applied from there all at once.
 */
#include "base/compat.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/copy.h"
#include "storage/apply.h"
#include "storage/apply_lock.h"
#include "storage/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#define LISTING_LIMIT ((size_t)64 << 20)

struct receiver {
    struct copy copy;
    struct arena *arena;
    const struct apply_lock *lock;
    struct application application;
};

struct target {
    const char *path;  /* relative to the destination's folder; "" is that folder */
    const char *shown; /* its whole path, for messages */
};

static bool fail_inside(const char *path, cordon_error **error)
{
    handle_name_failure(error, "read", path);
    return false;
}

static bool check_not_interrupted(const struct receiver *receiver, cordon_error **error)
{
    return !interrupt_is_pending(&receiver->lock->deferred) ||
           fail(error, ERROR_CANCELLED, "the copy was interrupted, so nothing was written");
}

/* A file that grows meanwhile is cut at the size that it had. */
static bool receive_content(struct receiver *receiver, const char *path, int fd, const char *shown,
                            cordon_error **error)
{
    struct copy *copy = &receiver->copy;
    uint64_t left = 0;
    if (!link_file_open(&copy->helper, path, OPEN_TO_READ, 0, &left, error))
        return fail_inside(path, error);
    while (left > 0) {
        if (!check_not_interrupted(receiver, error))
            return false;
        if (!link_file_get(&copy->helper, &copy->chunk, error))
            return fail_inside(path, error);
        size_t length = copy->chunk.length < left ? copy->chunk.length : left;
        if (!fd_write_all(fd, copy->chunk.bytes, length))
            return fail_errno(error, "cannot hold %s in the state folder", shown);
        left = length ? left - length : 0;
    }
    return true;
}

/* Makes the entry in the state folder, where the kernel applies the umask. A folder that exists keeps its mode. */
static bool receive_entry(struct receiver *receiver, const char *path, mode_t mode, struct target to,
                          const struct entry *before, cordon_error **error)
{
    const char *name;
    auto_close int parent = entry_open_parent(receiver->application.files, to.path, &name);
    bool is_made = parent >= 0;
    if (is_made && S_ISDIR(mode)) {
        is_made = mkdirat(parent, name, (mode & ACCESSPERMS) | S_IRWXU) == 0;
    } else if (is_made && S_ISLNK(mode)) {
        is_made = symlinkat(buffer_text(&receiver->copy.chunk), parent, name) == 0;
    } else if (is_made) {
        auto_close int fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & ACCESSPERMS);
        is_made = fd >= 0 && receive_content(receiver, path, fd, to.shown, error) && close(take_fd(&fd)) == 0;
    }
    struct entry made;
    if (!is_made || !entry_read(parent, name, &made))
        return fail_errno(error, "cannot hold %s in the state folder", to.shown);
    if (!S_ISDIR(before->mode))
        list_add(receiver->arena, &receiver->application.changes,
                 (struct change){arena_copy(receiver->arena, to.path), *before, .mode = made.mode});
    return arena_check(receiver->arena, error);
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

static bool receive(struct receiver *receiver, const char *path, struct target to, unsigned depth,
                    cordon_error **error);

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_children(struct receiver *receiver, const char *path, struct target to, unsigned depth,
                             cordon_error **error)
{
    auto_buffer struct buffer names = BUFFER_UP_TO(LISTING_LIMIT);
    if (!receive_names(&receiver->copy, path, &names, error))
        return false;
    for (size_t at = 0; at < names.length; at += strlen(names.bytes + at) + 1) {
        const char *name = names.bytes + at;
        if (!name[0] || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
            return fail(error, ERROR_PROTOCOL, "the sandbox listed an impossible name in %s", path);
        auto_arena struct arena arena = {0};
        const char *inner = arena_format(&arena, "%s/%s", path, name);
        struct target below = {entry_path(&arena, to.path, name), arena_format(&arena, "%s/%s", to.shown, name)};
        if (!arena_check(&arena, error) || !receive(receiver, inner, below, depth + 1, error))
            return false;
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive(struct receiver *receiver, const char *path, struct target to, unsigned depth, cordon_error **error)
{
    struct copy *copy = &receiver->copy;
    mode_t mode = 0;
    if (depth > COPY_DEPTH_LIMIT)
        return fail(error, ERROR_INVALID, "folders nest more than %d deep at %s", COPY_DEPTH_LIMIT, path);
    if (!link_file_inspect(&copy->helper, path, depth == 0, &mode, &copy->chunk, error))
        return fail_inside(path, error);
    if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode)) {
        copy_skip(copy, path);
        return true;
    }
    struct entry before;
    if (!entry_read(receiver->application.workspace, to.path, &before))
        return fail_errno(error, "cannot write %s", to.shown);
    if (!S_ISLNK(mode) && S_ISLNK(before.mode))
        return fail_with_hint(error, ERROR_DENIED, "remove the link, or name what it points to",
                              "%s is a link, and cordon writes through none", to.shown);
    if (before.mode && S_ISDIR(before.mode) != S_ISDIR(mode)) {
        errno = S_ISDIR(mode) ? ENOTDIR : EISDIR;
        return fail_errno(error, "cannot write %s", to.shown);
    }
    return check_not_interrupted(receiver, error) &&
           (!to.path[0] || receive_entry(receiver, path, mode, to, &before, error)) &&
           (!S_ISDIR(mode) || receive_children(receiver, path, to, depth, error));
}

static bool receive_and_apply(cordon_sandbox *sandbox, const char *path, int folder, const char *folder_path,
                              struct target to, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const struct caller caller = caller_capture(&arena, NULL);
    const struct log silent = {0};
    auto_apply_lock struct apply_lock lock = {&caller, &silent, .workspace = path_resolve(&arena, folder_path)};
    if (!lock.workspace)
        return fail_errno(error, "cannot open the folder %s", folder_path);
    if (!apply_lock_take(&lock, error))
        return false;
    auto_close int files =
        folder_make(lock.folder, STAGE_LAYER, 0700) ? entry_open(lock.folder, STAGE_LAYER, O_PATH | O_DIRECTORY) : -1;
    if (files < 0)
        return fail_errno(error, "cannot prepare %s", lock.path);
    struct receiver receiver = {.arena = &arena, .lock = &lock, .application = {folder, files, .journal = lock.folder}};
    return copy_begin(&receiver.copy, sandbox, error) &&
           copy_end(&receiver.copy, sandbox,
                    receive(&receiver, path, to, 0, error) && apply_changes(&receiver.application, error), error);
}

bool cordon_sandbox_copy_out(cordon_sandbox *sandbox, const char *path, const char *host_path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *whole = handle_path(sandbox, &arena, path, error);
    if (!whole || !host_path || !host_path[0])
        return fail(error, ERROR_INVALID, "the path on the host is empty");
    const char *folder_path = NULL;
    const char *name = NULL;
    struct target to = {.shown = host_path};
    struct stat status;
    if (text_ends_with(host_path, "/") || (lstat(host_path, &status) == 0 && S_ISDIR(status.st_mode))) {
        name = copy_split(&arena, whole, &folder_path);
        to.shown = arena_format(&arena, "%s/%s", host_path, name);
        folder_path = host_path;
    } else {
        name = copy_split(&arena, host_path, &folder_path);
    }
    auto_close int folder = arena_check(&arena, error) ? copy_open_folder(folder_path, error) : -1;
    to.path = text_equal(name, ".") ? "" : name;
    return folder >= 0 && receive_and_apply(sandbox, whole, folder, folder_path, to, error);
}
