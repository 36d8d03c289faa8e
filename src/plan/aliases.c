/* A caller who reached the workspace through a symbolic link can use that path inside too. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static bool holds_mounts(const struct planner *planner, const char *folder)
{
    list_each (mount, &planner->plan->mounts)
        if (path_within(mount->target, folder))
            return true;
    return false;
}

/* An engine can hold a link only in a folder that cordon makes up. plan_finish_mounts makes those in scratch space. */
static bool make_room_for_link(struct planner *planner, const char *name)
{
    const struct mount *above = mount_above(&planner->plan->mounts, name);
    const char *parent = path_parent(planner->arena, name);
    if (planner->facts->features.makes_links_anywhere)
        return true;
    if (above)
        return above->kind == MOUNT_EMPTY || !text_equal(above->target, parent);
    if (planner->policy->image || !strchr(name + 1, '/'))
        return false;
    mount_add(planner, (struct mount){MOUNT_EMPTY, parent, .is_folder = true, .reason = "made-up folders"});
    return true;
}

static void show_alias(struct planner *planner, const char *name, const char *path)
{
    const struct policy *policy = planner->policy;
    const struct mount *cover = mount_covering(&planner->plan->mounts, name);
    if (mount_is_reserved(name) || mount_shows_host(cover) || holds_mounts(planner, name))
        return;
    const char *reason = "a link to the workspace";
    if (make_room_for_link(planner, name))
        mount_add(planner, (struct mount){MOUNT_LINK, name, path, inside_path(planner, path), .is_folder = true,
                                          .reason = reason});
    /* A second bind would show the real files beside a stage, and a bind of a part could lie in a protected folder. */
    else if (!planner->facts->stage.source && text_equal(path, policy->workspace))
        mount_add(planner, (struct mount){MOUNT_BIND, name, path, .is_folder = true,
                                          .writable = policy->access == WORKSPACE_READ_WRITE, .reason = reason});
}

void plan_aliases(struct planner *planner)
{
    const char *workspace = planner->policy->workspace;
    if (!plan_shows_workspace(planner) || planner->facts->features.is_remote)
        return;
    list_each (alias, &planner->facts->aliases) {
        const char *name = alias->name;
        const char *path = alias->path;
        if (!path_within(path, workspace))
            continue;
        while (!text_equal(path, workspace) && text_equal(path_name(name), path_name(path))) {
            name = path_parent(planner->arena, name);
            path = path_parent(planner->arena, path);
        }
        show_alias(planner, name, path);
    }
}
