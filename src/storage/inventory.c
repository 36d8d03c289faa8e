#include "storage/inventory.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/apply.h"
#include "storage/apply_lock.h"
#include "storage/store.h"

#include <limits.h>
#include <sys/file.h>

static bool list_names(struct arena *arena, const char *path, struct strings *names, cordon_error **error)
{
    auto_close int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return (folder >= 0 && entry_list(arena, folder, "", names)) || errno == ENOENT || errno == ENOTDIR ||
           fail_errno(error, "cannot list %s", path);
}

static const char *workspace_of(struct arena *arena, const struct stored_work *work)
{
    if (work->is_stage)
        return store_read_workspace(arena, work->path);
    char target[PATH_MAX];
    ssize_t length = readlink(path_join(arena, work->path, RETURNED_TARGET), target, sizeof target);
    return length > 0 ? arena_copy_bytes(arena, target, (size_t)length) : NULL;
}

/* Adds either the stored work in a folder, or what is half removed there. */
static bool add_folder(struct arena *arena, const char *folder, bool half_removed, struct inventory *inventory,
                       cordon_error **error)
{
    struct strings names = {0};
    if (!list_names(arena, folder, &names, error))
        return false;
    list_each (name, &names) {
        if (half_removed ? !text_after(*name, STORE_REMOVED_PREFIX) : **name == '.')
            continue;
        struct stored_work work = {entry_path(arena, path_name(folder), *name), path_join(arena, folder, *name),
                                   .is_stage = !text_equal(path_name(folder), RETURNED)};
        work.workspace = workspace_of(arena, &work);
        work.is_orphan = work.workspace && access(work.workspace, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR);
        list_add(arena, inventory, work);
    }
    return true;
}

static bool add_all(struct arena *arena, const struct caller *caller, bool half_removed, struct inventory *inventory,
                    cordon_error **error)
{
    const char *state = place_state(arena, caller);
    if (!state)
        return arena_check(arena, error);
    const char *stages = path_join(arena, state, "stages");
    struct strings hashes = {0};
    if (!list_names(arena, stages, &hashes, error))
        return false;
    list_each (hash, &hashes)
        if (!text_equal(*hash, "work") &&
            !add_folder(arena, path_join(arena, stages, *hash), half_removed, inventory, error))
            return false;
    return add_folder(arena, path_join(arena, state, RETURNED), half_removed, inventory, error) &&
           arena_check(arena, error);
}

static int by_id(const void *a, const void *b)
{
    return strcmp(((const struct stored_work *)a)->id, ((const struct stored_work *)b)->id);
}

bool inventory_read(struct arena *arena, const struct caller *caller, struct inventory *inventory, cordon_error **error)
{
    if (!add_all(arena, caller, false, inventory, error))
        return false;
    if (inventory->count)
        qsort(inventory->items, inventory->count, sizeof *inventory->items, by_id);
    return true;
}

static bool discard(const struct stored_work *work, const struct log *log, cordon_error **error)
{
    auto_close int folder = open(work->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_errno(error, "cannot open %s", work->path);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0)
        return fail_with_hint(error, ERROR_DENIED, "wait for that run to end, or stop that sandbox", "%s is in use",
                              work->id);
    if (apply_is_unfinished(folder))
        log_warning(log, "an apply of %s was cut short, so its workspace keeps a part of the changes", work->id);
    auto_close int workspace = work->workspace ? open(work->workspace, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (workspace >= 0)
        apply_abandon(workspace, folder);
    return store_remove_folder(work->path, error);
}

bool inventory_discard(const struct caller *caller, const struct log *log, const char *id, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct inventory inventory = {0};
    if (!inventory_read(&arena, caller, &inventory, error))
        return false;
    list_each (work, &inventory)
        if (text_equal(work->id, id))
            return discard(work, log, error);
    return fail_with_hint(error, ERROR_NOT_FOUND, "`cordon stages --all` lists the ids",
                          "'%s' is not the name of a stage, or the id of one", id);
}

bool inventory_collect(const struct caller *caller, const struct log *log, size_t *count, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct inventory half_removed = {0};
    bool ok = apply_lock_recover(caller, log, NULL, count, error);
    ok &= add_all(&arena, caller, true, &half_removed, error);
    list_each (work, &half_removed) {
        if (tree_remove(AT_FDCWD, work->path))
            ++*count;
        else
            ok = fail_errno(error, "cannot remove %s", work->path);
    }
    return ok;
}
