/*
 * --home. Nothing is mounted inside a home that lasts: another sandbox could swap the mount point for a link. The
 * private HOME moves aside with all that cordon puts into it, and the lasting one gets links to those files.
 */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static void add_scratch(struct planner *planner, const char *target)
{
    const struct mount *cover = mount_covering(&planner->plan->mounts, target);
    if (!cover || !text_equal(cover->target, target))
        mount_add(planner, (struct mount){MOUNT_SCRATCH, target, .is_folder = true, .writable = true,
                                          .size = planner->policy->limits.tmp_size, .reason = "scratch space"});
}

/* For the same reason, whatever this machine would show inside it is left out. */
static void add_guest_home(struct planner *planner)
{
    struct mounts *mounts = &planner->plan->mounts;
    size_t kept = 0;
    list_each (mount, mounts) {
        if (path_within(mount->target, GUEST_HOME))
            list_add(planner->arena, &planner->plan->warnings,
                     arena_format(planner->arena, "%s is not shown, since each sandbox has its own " GUEST_HOME,
                                  mount->target));
        else
            mounts->items[kept++] = *mount;
    }
    mounts->count = kept;
    mount_add(planner, (struct mount){MOUNT_BIND, GUEST_HOME, planner->policy->guest_home, .is_folder = true,
                                      .writable = true, .reason = "the sandbox's home"});
}

void plan_home(struct planner *planner)
{
    struct plan *plan = planner->plan;
    if (planner->policy->guest_home)
        add_guest_home(planner);
    if (!planner->facts->home)
        return;
    add_scratch(planner, INSIDE_HOME);
    add_scratch(planner, INSIDE_CACHE);
    list_each (mount, &plan->mounts) {
        const char *rest = path_below(mount->target, INSIDE_HOME);
        if (!rest)
            continue;
        if (mount->kind != MOUNT_SCRATCH || text_equal(mount->target, INSIDE_CACHE))
            list_add(planner->arena, &plan->home_links, rest);
        mount->target = path_join(planner->arena, INSIDE_RUN_HOME, rest);
    }
    mount_add(planner,
              (struct mount){MOUNT_BIND, INSIDE_HOME, planner->facts->home, .is_folder = true, .writable = true,
                             .reason = arena_format(planner->arena, "--home %s", planner->policy->home)});
}
