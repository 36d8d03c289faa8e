/* The mirror settings that come with @packages: config files, and copies of the CA files that they name. */
#include "base/path.h"
#include "plan/planner.h"

#define INSIDE_CONFIG INSIDE_HOME "/.config"

static void add_unless_shown(struct planner *planner, const char *target, const char *content)
{
    if (!mount_shows_host(mount_covering(&planner->plan->mounts, target)))
        mount_add(planner, (struct mount){MOUNT_FILE, target, .content = content, .reason = "saved by cordon setup"});
}

void plan_mirror_files(struct planner *planner)
{
    list_each (file, &planner->policy->mirrors.files) {
        /* The folders above a mount in HOME are read-only, and other programs write in this one. */
        if (path_within(file->target, INSIDE_CONFIG))
            mount_add(planner, (struct mount){MOUNT_SCRATCH, INSIDE_CONFIG, .is_folder = true, .writable = true,
                                              .size = planner->policy->limits.tmp_size, .reason = "scratch space"});
        add_unless_shown(planner, file->target, file->content);
    }
    list_each (copy, &planner->facts->certificates)
        add_unless_shown(planner, copy->path, copy->content);
}
