#include "storage/stage_copy.h"

#include "base/path.h"
#include "base/text.h"
#include "storage/scan.h"

#include <fcntl.h>

#define DEPTH_LIMIT 250

struct copier {
    const struct store *store;
    struct arena *arena;
    int layer;
    const char *own; /* the folder of all stages, if it lies in the workspace */
    struct rows record;
    cordon_error **error;
};

static bool copy_folder(struct copier *copier, const char *path, unsigned depth);

static bool copy_one(struct copier *copier, const char *path, unsigned depth)
{
    int workspace = copier->store->workspace;
    struct stat status;
    if (fstatat(workspace, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || errno == EACCES;
    struct entry entry = entry_of(&status);
    if (S_ISDIR(entry.mode)) {
        if (mkdirat(copier->layer, path, 0700) != 0 || !copy_folder(copier, path, depth + 1) ||
            fchmodat(copier->layer, path, entry.mode, 0) != 0)
            return false;
    } else if (!S_ISREG(entry.mode) && !S_ISLNK(entry.mode)) {
        return true;
    } else if (!entry_copy(workspace, path, entry.mode, copier->layer, path)) {
        return errno == ENOENT || errno == EACCES;
    }
    if ((geteuid() == 0 && fchownat(copier->layer, path, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) != 0) ||
        fstatat(copier->layer, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    list_add(copier->arena, &copier->record, (struct row){path, entry, .second = entry_of(&status).changed});
    return true;
}

static bool copy_folder(struct copier *copier, const char *path, unsigned depth)
{
    struct strings names = {0};
    if (copier->own && text_equal(path, copier->own))
        return true;
    if (depth > DEPTH_LIMIT)
        return fail(copier->error, ERROR_UNSUPPORTED, "the workspace has folders more than %d deep", DEPTH_LIMIT);
    if (!entry_list(copier->arena, copier->store->workspace, path, &names))
        return errno == ENOENT || errno == EACCES || fail_errno(copier->error, "cannot list %s", path);
    list_each (name, &names) {
        const char *below = entry_path(copier->arena, path, *name);
        if (!arena_check(copier->arena, copier->error) || !copy_one(copier, below, depth))
            return fail_errno(copier->error, "cannot copy %s into the stage", below);
    }
    return true;
}

bool copy_workspace(const struct store *store, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    if (layer < 0)
        return fail_errno(error, "cannot open %s/" STAGE_LAYER, store->path);
    const char *own = path_below(path_parent(&arena, path_parent(&arena, store->path)), store->workspace_path);
    struct copier copier = {store, &arena, layer, own, .error = error};
    return copy_folder(&copier, "", 0) && arena_check(&arena, error) &&
           rows_write(store->folder, STAGE_RECORD, &copier.record, error);
}
