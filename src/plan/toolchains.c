/* The pure half of toolchains: which folders are never shown by default, and which variables are set. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

/* These name an installation wherever it lies, the workspace and the system folders included. */
static const char *const installation_variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"};

bool folder_is_too_wide(struct arena *arena, const char *folder, const char *home)
{
    static const char *const shared[] = {"/root", "/home", "/tmp", "/var/tmp", "/var/lib", "/run", "/mnt", "/dev/shm"};
    static const char *const private[] = {".ssh", ".gnupg", ".config", ".cache", ".local/share", ".local/state"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (path_within(shared[i], folder))
            return true;
    if (text_equal(path_parent(arena, folder), "/home") || text_equal(path_parent(arena, folder), "/run/user"))
        return true;
    for (size_t i = 0; home && i < COUNT_OF(private); i++)
        if (path_within(path_join(arena, home, private[i]), folder))
            return true;
    return false;
}

static bool leads_to_host(const struct mounts *mounts, const char *target)
{
    if (mount_shows_host(mount_covering(mounts, target)))
        return true;
    list_each (mount, mounts)
        if (mount->kind == MOUNT_BIND && path_within(mount->target, target))
            return true;
    return false;
}

/* A variable that names a path missing in the sandbox would break a program that works without it. */
static void set_if_usable(struct planner *planner, const char *name, const char *value)
{
    if (value[0] == '/') {
        value = inside_path(planner, path_join(planner->arena, "/", value));
        if (!leads_to_host(&planner->plan->mounts, value))
            return;
    }
    variables_set(planner->arena, &planner->plan->env, name, value);
}

void plan_toolchain_files(struct planner *planner)
{
    list_each (file, &planner->facts->toolchains.home_files)
        mount_add(planner, (struct mount){MOUNT_BIND, path_join(planner->arena, INSIDE_HOME, path_name(file->name)),
                                          file->path, .reason = TOOLCHAIN_REASON});
}

void plan_toolchain_variables(struct planner *planner)
{
    if (planner->policy->image)
        return;
    for (size_t i = 0; i < COUNT_OF(installation_variables); i++) {
        const char *value = variables_get(&planner->facts->environment, installation_variables[i]);
        if (value)
            set_if_usable(planner, installation_variables[i], value);
    }
    list_each (variable, &planner->facts->toolchains.variables) {
        size_t length = strcspn(*variable, "=");
        if ((*variable)[length])
            set_if_usable(planner, arena_copy_bytes(planner->arena, *variable, length), *variable + length + 1);
    }
}
