/* --private. The workspace's own path is protected first, so it stays out of reach if the host removes the mount. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static bool is_kept(struct planner *planner, const struct private_path *private, const char *folder, const char *path)
{
    list_each (name, &private->kept)
        if (path_within(path, path_join(planner->arena, folder, *name)))
            return true;
    return false;
}

/* A hidden file there is out of sight anyway, and has no place to be mounted on. */
static void drop_covered(struct planner *planner, const struct private_path *private, const char *target)
{
    struct plan *plan = planner->plan;
    const char *path = private->location.path;
    struct mounts mounts = {0};
    list_each (mount, &plan->mounts)
        if (!path_within(mount->target, target) || is_kept(planner, private, target, mount->target))
            list_add(planner->arena, &mounts, *mount);
    struct watches watches = {0};
    list_each (watch, &plan->watches)
        if (!path_within(watch->path, path) || text_equal(watch->path, path) ||
            is_kept(planner, private, path, watch->path))
            list_add(planner->arena, &watches, *watch);
    plan->mounts = mounts;
    plan->watches = watches;
}

void plan_private_paths(struct planner *planner)
{
    struct arena *arena = planner->arena;
    list_each (private, &planner->facts->private_paths) {
        const struct location *location = &private->location;
        const char *target = inside_path(planner, location->path);
        if (!private->source || !mount_shows_host(mount_covering(&planner->plan->mounts, target)))
            continue;
        drop_covered(planner, private, target);
        mount_add(planner, (struct mount){MOUNT_BIND, target, private->source, .writable = true,
                                          .is_folder = location->kind == LOCATION_FOLDER, .reason = PRIVATE_REASON});
        list_add(arena, &planner->pins, path_parent(arena, target));
        list_each (name, &private->kept) {
            const char *kept = path_join(arena, target, *name);
            if (text_equal(mount_covering(&planner->plan->mounts, kept)->target, target))
                mount_add(planner, (struct mount){MOUNT_BIND, kept, path_join(arena, location->path, *name),
                                                  .is_folder = true, .reason = AUTORUN_REASON});
        }
    }
}
