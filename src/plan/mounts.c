/* The list of mounts: finding, adding, and the last pass that makes it safe and puts it in order. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static struct mount *deepest(const struct mounts *mounts, const char *target, bool may_be_equal)
{
    struct mount *found = NULL;
    list_each (mount, mounts) {
        const char *rest = path_below(target, mount->target);
        if (rest && (rest[0] || may_be_equal) && (!found || path_within(mount->target, found->target)))
            found = mount;
    }
    return found;
}

struct mount *mount_covering(const struct mounts *mounts, const char *target)
{
    return deepest(mounts, target, true);
}

struct mount *mount_above(const struct mounts *mounts, const char *target)
{
    return deepest(mounts, target, false);
}

bool mount_shows_host(const struct mount *mount)
{
    return mount && (mount->kind == MOUNT_BIND || mount->kind == MOUNT_LINK);
}

void mount_add(struct planner *planner, struct mount mount)
{
    struct mount *same = mount_covering(&planner->plan->mounts, mount.target);
    if (same && text_equal(same->target, mount.target))
        *same = mount;
    else
        list_add(planner->arena, &planner->plan->mounts, mount);
}

const char *inside_path(const struct planner *planner, const char *path)
{
    const char *rest = path_below(path, planner->policy->workspace);
    return rest ? path_join(planner->arena, planner->plan->workspace, rest) : path;
}

const char *mount_source_at(struct arena *arena, const struct mount *mount, const char *target)
{
    return path_join(arena, mount->source, path_below(target, mount->target));
}

static bool is_needless(struct arena *arena, const struct mounts *mounts, const struct mount *mount)
{
    list_each (other, mounts)
        if (other != mount && other->kind == MOUNT_HIDDEN && path_within(mount->target, other->target))
            return true;
    const struct mount *above = mount_above(mounts, mount->target);
    return mount->kind == MOUNT_BIND && above && above->kind == MOUNT_BIND && above->writable == mount->writable &&
           text_equal(mount_source_at(arena, above, mount->target), mount->source);
}

/* Needless binds are avoided, because a bound file cannot be replaced by rename, as git and editors do. */
static void drop_needless(struct planner *planner)
{
    struct mounts *mounts = &planner->plan->mounts;
    struct mounts kept = {0};
    list_each (mount, mounts)
        if (!is_needless(planner->arena, mounts, mount))
            list_add(planner->arena, &kept, *mount);
    *mounts = kept;
}

/* A mount point cannot be renamed, so a folder bound onto itself holds what lies below it in place. */
static void pin(struct planner *planner, const char *folder)
{
    for (const struct mount *above; (above = mount_covering(&planner->plan->mounts, folder));) {
        if (above->kind == MOUNT_BIND && above->writable && !text_equal(above->target, folder))
            mount_add(planner, (struct mount){MOUNT_BIND, folder, mount_source_at(planner->arena, above, folder),
                                              .is_folder = true, .writable = true, .is_pin = true, .reason = "pinned"});
        folder = path_parent(planner->arena, folder);
    }
}

/* Parent folders created in scratch space are made read-only. Files saved beside the workspace would be lost. */
static void freeze_made_up_folders(struct planner *planner, const char *target)
{
    const struct mount *above = mount_above(&planner->plan->mounts, target);
    if (!above || above->kind != MOUNT_SCRATCH)
        return;
    const char *slash = strchr(path_below(target, above->target), '/');
    if (slash)
        mount_add(planner,
                  (struct mount){MOUNT_EMPTY, arena_copy_bytes(planner->arena, target, (size_t)(slash - target)),
                                 .is_folder = true, .reason = "made-up folders"});
}

static int by_target(const void *a, const void *b)
{
    return strcmp(((const struct mount *)a)->target, ((const struct mount *)b)->target);
}

void plan_finish_mounts(struct planner *planner)
{
    struct mounts *mounts = &planner->plan->mounts;
    drop_needless(planner);
    for (size_t i = 0, count = mounts->count; i < count; i++) {
        struct mount mount = mounts->items[i];
        if (!mount.writable)
            pin(planner, path_parent(planner->arena, mount.target));
        freeze_made_up_folders(planner, mount.target);
    }
    list_each (folder, &planner->pins)
        pin(planner, *folder);
    if (mounts->count)
        qsort(mounts->items, mounts->count, sizeof *mounts->items, by_target);
}
