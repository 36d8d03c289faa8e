/* The mounts of a staged run, and the paths that applying its changes must leave alone. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static void protect(struct arena *arena, struct strings *protected, const char *path, const char *workspace)
{
    const char *rest = path_below(path, workspace);
    if (rest && rest[0])
        strings_add_once(arena, protected, rest);
}

static void find_protected(struct arena *arena, const struct plan *plan, const char *inside, const char *on_host,
                           struct strings *protected)
{
    list_each (mount, &plan->mounts)
        if (!mount->writable)
            protect(arena, protected, mount->target, inside);
    list_each (watch, &plan->watches)
        protect(arena, protected, watch->path, on_host);
}

void plan_find_protected(struct arena *arena, const struct plan *plan, struct strings *protected)
{
    find_protected(arena, plan, plan->workspace, plan->policy->workspace, protected);
}

void plan_find_protected_in(struct arena *arena, const struct plan *plan, const char *folder, struct strings *protected)
{
    find_protected(arena, plan, folder, folder, protected);
    list_each (mount, &plan->mounts)
        if (!mount->writable && text_equal(mount->target, folder))
            strings_add_once(arena, protected, "");
}

static bool is_below_writable(const struct mounts *mounts, const char *target)
{
    for (size_t i = mounts->count; i-- > 0;)
        if (path_within(target, mounts->items[i].target))
            return mounts->items[i].writable;
    return false;
}

/* An overlay never renames a folder of the workspace, so it needs none of the binds that pin folders. */
bool plan_stage(struct planner *planner)
{
    struct arena *arena = planner->arena;
    const struct facts *facts = planner->facts;
    struct plan *plan = planner->plan;
    plan_find_protected(arena, plan, &plan->stage_protected);
    const struct mount staged = {
        MOUNT_BIND,       plan->workspace,       facts->stage.source,         .is_folder = true,
        .writable = true, .reason = "the stage", .upper = facts->stage.upper, .work = facts->stage.work};
    const char *workspace = plan->policy->workspace;
    const struct stage_facts *git = &facts->git_stage;
    struct mounts shaped = {0};
    bool is_placed = false;
    list_each (each, &plan->mounts) {
        struct mount mount = *each;
        if (!is_placed && strcmp(mount.target, plan->workspace) >= 0) {
            is_placed = true;
            if (text_equal(mount.target, plan->workspace) && !mount.writable)
                return fail(planner->error, ERROR_INVALID,
                            "the whole workspace is protected, so there is nothing to stage");
            list_add(arena, &shaped, staged);
        }
        if (text_equal(mount.target, plan->workspace))
            continue;
        const char *rest = mount.kind == MOUNT_BIND && mount.writable ? path_below(mount.source, workspace) : NULL;
        bool is_in_git = git->source && mount.kind == MOUNT_BIND && mount.writable &&
                         text_equal(mount.source, mount.target) && path_within(mount.source, git->source);
        if (rest && path_within(mount.target, plan->workspace) && !staged.upper) {
            mount.source = path_join(arena, staged.source, rest);
        } else if (is_in_git && text_equal(mount.target, git->source)) {
            mount = (struct mount){MOUNT_BIND,          mount.target,     mount.source,
                                   .is_folder = true,   .writable = true, .reason = "the stage of the git folder",
                                   .upper = git->upper, .work = git->work};
            if (plan->limits.disk)
                list_add(arena, &plan->disk_places.overlays, mount.target);
        } else if ((is_in_git || (rest && path_within(mount.target, plan->workspace))) &&
                   is_below_writable(&shaped, mount.target)) {
            continue;
        } else if (mount.kind == MOUNT_BIND && mount.writable) {
            const char *way = path_below(workspace, mount.source);
            bool shows_it_again = way && !text_equal(path_join(arena, mount.target, way), plan->workspace);
            mount.writable =
                !rest && !shows_it_again && !(facts->git.common && path_within(mount.source, facts->git.common));
            if (!mount.writable)
                list_add(arena, &plan->warnings, arena_format(arena, "%s is read-only in a staged run", mount.target));
        }
        list_add(arena, &shaped, mount);
    }
    if (!is_placed)
        list_add(arena, &shaped, staged);
    plan->mounts = shaped;
    return true;
}
