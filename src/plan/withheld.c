/* A workspace that the command does not get, or gets only listed paths of. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

bool plan_shows_workspace(const struct planner *planner)
{
    /* What stands in for a served sandbox's workspace lies in cordon's state, which no grant shows. */
    list_each (own, &planner->facts->own)
        if (planner->policy->view == WORKSPACE_ABSENT && path_within(planner->policy->workspace, own->path))
            return false;
    const struct locations *grants[] = {&planner->facts->read, &planner->facts->write};
    for (size_t i = 0; i < COUNT_OF(grants); i++)
        list_each (grant, grants[i])
            if (path_within(planner->policy->workspace, grant->path))
                return true;
    return planner->policy->view == WORKSPACE_WHOLE;
}

static void add_empty(struct planner *planner, const char *target)
{
    mount_add(planner, (struct mount){MOUNT_EMPTY, target, .is_folder = true, .reason = "the workspace is withheld"});
}

/* A system folder such as /usr or /usr/bin stays visible even when cordon starts in it. */
static bool is_part_of_system(struct arena *arena, const char *folder)
{
    const char *parent = path_parent(arena, folder);
    const char *name = path_name(folder);
    bool holds_programs = text_equal(name, "bin") || text_equal(name, "sbin") || text_after(name, "lib");
    return text_equal(parent, "/") || text_equal(parent, "/usr") ||
           (text_equal(parent, "/usr/local") && holds_programs);
}

void plan_withhold_workspace(struct planner *planner)
{
    /* A workspace such as /opt/app or /usr/src/app would be visible through the system folders. */
    const char *workspace = planner->policy->workspace;
    if (mount_shows_host(mount_covering(&planner->plan->mounts, workspace)) &&
        !is_part_of_system(planner->arena, workspace))
        add_empty(planner, workspace);
}

void plan_place_directory(struct planner *planner)
{
    struct plan *plan = planner->plan;
    if (planner->policy->view == WORKSPACE_ABSENT)
        plan->directory = planner->home;
    else if (!mount_shows_host(mount_covering(&plan->mounts, plan->directory)))
        add_empty(planner, plan->directory); /* so that relative names reach the listed paths */
}
