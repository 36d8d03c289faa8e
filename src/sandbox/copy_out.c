/*
 * Copies out of a sandbox. Every name, mode and byte that it sends is untrusted. The files are received in the state
 * folder, and applied from there all at once.
 */
#include "base/compat.h"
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
#define ENTRY_LIMIT 2000000

struct receiver {
    struct copy copy;
    struct arena *arena;
    const struct apply_lock *lock;
    struct application application;
    size_t entry_count;
};

struct target {
    const char *path;  /* relative to the destination's folder; "" is that folder */
    const char *shown; /* its whole path, for messages */
    int parent;        /* its folder in the state folder */
    bool is_carried;   /* it lies in a new folder, which is applied whole */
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

static bool next_record(struct copy *copy, const char *path, struct tree_record *record, cordon_error **error)
{
    return tree_reader_next(&copy->reader, record, error) || fail_inside(path, error);
}

/* If path is a link, copy->chunk receives its text. */
static bool inspect(struct copy *copy, const char *path, bool follows, mode_t *mode, cordon_error **error)
{
    if (!copy->is_batched)
        return link_file_inspect(&copy->helper, path, follows, mode, &copy->chunk, error) || fail_inside(path, error);
    struct tree_record record;
    if (!next_record(copy, path, &record, error))
        return false;
    *mode = (mode_t)record.number;
    buffer_clear(&copy->chunk);
    return buffer_append(&copy->chunk, record.bytes, record.length) || fail_no_memory(error);
}

static bool open_content(struct copy *copy, const char *path, struct tree_record *size, cordon_error **error)
{
    if (copy->is_batched)
        return next_record(copy, path, size, error);
    return link_file_open(&copy->helper, path, OPEN_TO_READ, 0, &size->number, error) || fail_inside(path, error);
}

static bool next_piece(struct copy *copy, const char *path, struct tree_record *piece, cordon_error **error)
{
    if (copy->is_batched)
        return next_record(copy, path, piece, error);
    if (!link_file_get(&copy->helper, &copy->chunk, error))
        return fail_inside(path, error);
    *piece = (struct tree_record){.bytes = copy->chunk.bytes, .length = copy->chunk.length};
    return true;
}

/* A file that grows meanwhile is cut at the size that it had. */
static bool receive_content(struct receiver *receiver, const char *path, int fd, const char *shown,
                            cordon_error **error)
{
    struct tree_record record = {0};
    if (!open_content(&receiver->copy, path, &record, error))
        return false;
    for (uint64_t left = record.number; left > 0;) {
        if (!check_not_interrupted(receiver, error) || !next_piece(&receiver->copy, path, &record, error))
            return false;
        size_t length = record.length < left ? record.length : left;
        if (!entry_write_sparse(fd, record.bytes, length))
            return fail_errno(error, "cannot hold %s in the state folder", shown);
        left = length ? left - length : 0;
    }
    return true;
}

static const char *name_of(struct target to)
{
    const char *slash = strrchr(to.path, '/');
    return slash ? slash + 1 : to.path;
}

/* Makes the entry in the state folder, where the kernel applies the umask. A folder that exists keeps its mode. */
static bool receive_entry(struct receiver *receiver, const char *path, mode_t mode, struct target to,
                          const struct entry *before, cordon_error **error)
{
    const char *name = name_of(to);
    bool is_made;
    if (S_ISDIR(mode)) {
        is_made = mkdirat(to.parent, name, (mode & ACCESSPERMS) | S_IRWXU) == 0;
    } else if (S_ISLNK(mode)) {
        is_made = symlinkat(buffer_text(&receiver->copy.chunk), to.parent, name) == 0;
    } else {
        auto_close int fd = openat(to.parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & ACCESSPERMS);
        is_made = fd >= 0 && receive_content(receiver, path, fd, to.shown, error) && close(take_fd(&fd)) == 0;
    }
    bool is_change = !to.is_carried && !S_ISDIR(before->mode);
    struct entry made = {0};
    if (!is_made || (is_change && !entry_read(to.parent, name, &made)))
        return fail_errno(error, "cannot hold %s in the state folder", to.shown);
    if (is_change)
        list_add(receiver->arena, &receiver->application.changes,
                 (struct change){arena_copy(receiver->arena, to.path), *before, .mode = made.mode,
                                 .is_whole = S_ISDIR(mode)});
    return arena_check(receiver->arena, error);
}

static bool fail_listing(const char *path, cordon_error **error)
{
    return fail(error, ERROR_NO_MEMORY, "the names in %s take more than 64 MiB", path);
}

static bool receive_names(struct copy *copy, const char *path, struct buffer *names, cordon_error **error)
{
    if (!link_file_open(&copy->helper, path, OPEN_TO_LIST, 0, NULL, error))
        return fail_inside(path, error);
    do {
        if (!link_file_get(&copy->helper, &copy->chunk, error))
            return fail_inside(path, error);
        if (!buffer_append(names, buffer_text(&copy->chunk), copy->chunk.length))
            return fail_listing(path, error);
    } while (copy->chunk.length > 0);
    return true;
}

static bool receive(struct receiver *receiver, const char *path, struct target to, unsigned depth,
                    cordon_error **error);

/* inside is the folder's own target, with the parent and is_carried that its entries get. */
// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_child(struct receiver *receiver, const char *path, const char *name, struct target inside,
                          unsigned depth, cordon_error **error)
{
    if (!name[0] || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
        return fail(error, ERROR_PROTOCOL, "the sandbox listed an impossible name in %s", path);
    if (++receiver->entry_count > ENTRY_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "copy it in parts, or as an archive",
                              "the copy has more than %d entries at %s", ENTRY_LIMIT, path);
    auto_arena struct arena arena = {0};
    const char *inner = arena_format(&arena, "%s/%s", path, name);
    inside.path = entry_path(&arena, inside.path, name);
    inside.shown = arena_format(&arena, "%s/%s", inside.shown, name);
    return arena_check(&arena, error) && receive(receiver, inner, inside, depth + 1, error);
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_listed(struct receiver *receiver, const char *path, struct target inside, unsigned depth,
                           cordon_error **error)
{
    auto_buffer struct buffer names = BUFFER_UP_TO(LISTING_LIMIT);
    if (!receive_names(&receiver->copy, path, &names, error))
        return false;
    for (size_t at = 0; at < names.length; at += strlen(names.bytes + at) + 1)
        if (!receive_child(receiver, path, names.bytes + at, inside, depth, error))
            return false;
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_batched(struct receiver *receiver, const char *path, struct target inside, unsigned depth,
                            cordon_error **error)
{
    struct copy *copy = &receiver->copy;
    if (!copy->is_batched && !tree_reader_open(&copy->reader, &copy->helper, path, error))
        return fail_inside(path, error);
    copy->is_batched = true;
    struct tree_record name;
    for (size_t total = 0; total <= LISTING_LIMIT; total += name.length + 1) {
        if (!check_not_interrupted(receiver, error) || !next_record(copy, path, &name, error))
            return false;
        if (name.length == 0)
            return true;
        if (!receive_child(receiver, path, name.bytes, inside, depth, error))
            return false;
    }
    return fail_listing(path, error);
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive_children(struct receiver *receiver, const char *path, struct target to, bool is_new, unsigned depth,
                             cordon_error **error)
{
    auto_close int folder = entry_open(to.parent, name_of(to), O_PATH | O_DIRECTORY);
    if (folder < 0)
        return fail_errno(error, "cannot hold %s in the state folder", to.shown);
    struct target inside = {to.path, to.shown, folder, .is_carried = is_new};
    return receiver->copy.helper.lacks_batches ? receive_listed(receiver, path, inside, depth, error)
                                               : receive_batched(receiver, path, inside, depth, error);
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_LIMIT bounds it
static bool receive(struct receiver *receiver, const char *path, struct target to, unsigned depth, cordon_error **error)
{
    struct copy *copy = &receiver->copy;
    mode_t mode = 0;
    if (depth > COPY_DEPTH_LIMIT)
        return fail(error, ERROR_INVALID, "folders nest more than %d deep at %s", COPY_DEPTH_LIMIT, path);
    if (!inspect(copy, path, depth == 0, &mode, error))
        return false;
    if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode)) {
        copy_skip(copy, path);
        return true;
    }
    struct entry before = {0};
    if (!to.is_carried && !entry_read(receiver->application.workspace, to.path, &before))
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
           (!S_ISDIR(mode) || receive_children(receiver, path, to, !before.mode, depth, error));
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
    struct receiver receiver = {
        .arena = &arena,
        .lock = &lock,
        .application = {folder, files, .journal = lock.folder, .is_copy = true, .may_move = true}};
    to.parent = files;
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
        to.shown = copy_join(&arena, host_path, name);
        folder_path = host_path;
    } else {
        name = copy_split(&arena, host_path, &folder_path);
    }
    auto_close int folder = arena_check(&arena, error) ? copy_open_folder(folder_path, error) : -1;
    to.path = text_equal(name, ".") ? "" : name;
    return folder >= 0 && receive_and_apply(sandbox, whole, folder, folder_path, to, error);
}
