#include "storage/apply_lock.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/apply.h"
#include "storage/planted.h"
#include "storage/store.h"

#include <poll.h>
#include <sys/file.h>

#define LOCKS "applies"
/* A table of two rows: the workspace, with the version in first, and the journal's folder, with its recovery. */
#define HOLDER "holder"
#define HOLDER_VERSION 1
#define LOCK_TIMEOUT (600 * SECOND)
#define LOCK_PAUSE_MILLISECONDS 20

/* Fails with EWOULDBLOCK or ENOENT if another holds the folder, or has just removed it. */
static int try_lock(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && fd_is_at(fd, AT_FDCWD, path, 0) ? take_fd(&fd) : -1;
}

static bool finish_abandoned(const struct apply_lock *lock, const struct row *target, const struct row *source,
                             cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct rows paths = {0};
    auto_close int journal = open(source->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (journal < 0)
        return errno == ENOENT || fail_errno(error, "cannot open %s", source->path);
    if (!apply_read_paths(&arena, journal, &paths, error))
        return false;
    if (!paths.count)
        return true;
    struct entry top;
    auto_close int workspace = open(target->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0 || !entry_read(workspace, "", &top) || top.inode != target->entry.inode) {
        log_warning(lock->log, "an apply to %s was cut short, and that folder has moved or gone since", target->path);
        return true;
    }

    bool is_committed = apply_is_unfinished(journal);
    bool repeats = source->first == RECOVERY_REPEAT;
    auto_error cordon_error *refusal = NULL;
    auto_close int files = entry_open(journal, STAGE_LAYER, O_PATH | O_DIRECTORY);
    if (!(repeats && !is_committed ? apply_repeat(workspace, files, journal, &refusal)
                                   : apply_resume(workspace, journal, &refusal))) {
        if (apply_is_unfinished(journal)) {
            error_move(error, &refusal);
            return false;
        }
        log_warning(lock->log, "an apply to %s was cut short: %s; its files are saved in %s/" STAGE_LAYER, target->path,
                    refusal->message, source->path);
        return true;
    }
    if (!is_committed && !repeats)
        return true;
    log_notice(lock->log, "finished an apply to %s that was cut short", target->path);
    planted_log_applied(target->path, &paths, lock->log);
    if (repeats && flock(journal, LOCK_EX | LOCK_NB) == 0)
        store_remove_folder(source->path, NULL);
    return true;
}

/* Leaves the lock's folder empty. */
static bool recover(struct apply_lock *lock, const char **workspace, cordon_error **error)
{
    struct rows holder = {0};
    if (!rows_read(&lock->arena, lock->folder, HOLDER, &holder, error))
        return false;
    if (holder.count && (holder.count != 2 || holder.items[0].first != HOLDER_VERSION))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "run `cordon gc` with the later cordon that wrote it",
                              "%s/" HOLDER " has a format that this cordon does not know", lock->path);
    if (holder.count) {
        *workspace = holder.items[0].path;
        if (!finish_abandoned(lock, &holder.items[0], &holder.items[1], error)) {
            error_prefix(error, "an earlier apply to %s is unfinished", *workspace);
            return false;
        }
    }
    return (tree_remove(lock->folder, STAGE_LAYER) && tree_remove(lock->folder, HOLDER)) ||
           fail_errno(error, "cannot empty %s", lock->path);
}

static bool await_lock(struct apply_lock *lock, cordon_error **error)
{
    int64_t deadline = deadline_in(LOCK_TIMEOUT);
    for (bool has_said = false; clock_now() < deadline; poll(NULL, 0, LOCK_PAUSE_MILLISECONDS)) {
        if (!folder_make(AT_FDCWD, lock->path, 0700))
            return fail_errno(error, "cannot make %s", lock->path);
        if ((lock->folder = try_lock(lock->path)) >= 0)
            return true;
        if (errno != EWOULDBLOCK && errno != ENOENT)
            return fail_errno(error, "cannot lock %s", lock->path);
        if (!has_said)
            log_notice(lock->log, "waiting for another apply to %s", lock->workspace);
        has_said = true;
    }
    return fail_with_hint(error, ERROR_DENIED, "let it end, and try again",
                          "another apply to %s has lasted ten minutes, so nothing was applied", lock->workspace);
}

bool apply_lock_take(struct apply_lock *lock, cordon_error **error)
{
    const char *locks = place_make_state(&lock->arena, lock->caller, LOCKS, error);
    if (!locks)
        return false;
    lock->path = path_join(&lock->arena, locks, fingerprint(&lock->arena, lock->workspace));
    lock->journal = lock->journal ? lock->journal : lock->path;
    struct stat top;
    if (stat(lock->workspace, &top) != 0)
        return fail_errno(error, "cannot open %s", lock->workspace);
    if (!arena_check(&lock->arena, error) || !await_lock(lock, error))
        return false;
    const char *earlier_workspace = NULL;
    if (!recover(lock, &earlier_workspace, error)) {
        close_fd(&lock->folder);
        return false;
    }
    lock->is_held = true;
    interrupt_defer(&lock->deferred);
    struct row rows[] = {{lock->workspace, {.inode = top.st_ino}, .first = HOLDER_VERSION},
                         {lock->journal, .first = lock->recovery}};
    return rows_write(lock->folder, HOLDER, &(struct rows){rows, .count = COUNT_OF(rows)}, error);
}

void apply_lock_release(struct apply_lock *lock)
{
    if (lock->is_held) {
        auto_close int journal = open(lock->journal, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (journal < 0 || !apply_is_unfinished(journal))
            store_remove_folder(lock->path, NULL);
        close_fd(&lock->folder);
        lock->is_held = false;
        interrupt_allow(&lock->deferred);
    }
    arena_free(&lock->arena);
}

bool apply_lock_recover(const struct caller *caller, const struct log *log, const char *workspace, size_t *count,
                        cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    const char *state = place_state(&arena, caller);
    const char *locks = state ? path_join(&arena, state, LOCKS) : "";
    auto_close int folder = open(locks, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 && !entry_list(&arena, folder, "", &names))
        return fail_errno(error, "cannot list %s", locks);
    bool ok = true;
    list_each (name, &names) {
        auto_apply_lock struct apply_lock lock = {.log = log, .path = path_join(&arena, locks, *name)};
        auto_close int held = lock.folder = try_lock(lock.path);
        auto_error cordon_error *problem = NULL;
        const char *target = NULL;
        if (held < 0)
            continue;
        if (**name == '.' ? tree_remove(folder, *name)
                          : recover(&lock, &target, &problem) && store_remove_folder(lock.path, &problem)) {
            ++*count;
        } else if (problem && (!workspace || (target && path_within(target, workspace)))) {
            error_move(error, &problem);
            ok = false;
        }
    }
    return ok && arena_check(&arena, error);
}
