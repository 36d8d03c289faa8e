/* What the command is shown. restrictions.c then takes parts of it away. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

static const char *const scratch_folders[] = {INSIDE_HOME, "/tmp", "/var/tmp"};

bool mount_is_reserved(const char *target)
{
    return path_within(INSIDE_FOLDER, target) || path_within(target, INSIDE_FOLDER) || path_within(target, "/proc") ||
           path_within(target, "/sys") || (path_within(target, "/dev") && !path_within(target, "/dev/shm"));
}

static void bind(struct planner *planner, const char *target, const struct location *source, bool writable,
                 const char *reason)
{
    mount_add(planner, (struct mount){MOUNT_BIND, target, source->path, .is_folder = source->kind == LOCATION_FOLDER,
                                      .writable = writable, .reason = reason});
}

/* Showing a path never takes away the right to write it. */
static void show_at(struct planner *planner, const char *target, const struct location *source, bool writable,
                    const char *reason)
{
    const struct mount *cover = mount_covering(&planner->plan->mounts, target);
    if (mount_shows_host(cover)) {
        const char *shown = path_join(planner->arena, cover->source, path_below(target, cover->target));
        if (!writable || !text_equal(shown, source->path))
            return;
    }
    bind(planner, target, source, writable, reason);
}

/* A path that leads through a link works both under its name and where it leads. */
static void show(struct planner *planner, const struct location *source, bool writable, const char *reason)
{
    show_at(planner, inside_path(planner, source->path), source, writable, reason);
    if (source->links.count && !mount_is_reserved(source->name))
        show_at(planner, inside_path(planner, source->name), source, writable, reason);
}

static void show_system(struct planner *planner)
{
    const struct facts *facts = planner->facts;
    list_each (folder, &facts->system) {
        show_at(planner, folder->path, folder, false, "system folders");
        if (folder->links.count)
            mount_add(planner, (struct mount){MOUNT_LINK, folder->name, folder->path, folder->path + 1,
                                              .is_folder = true, .reason = "system folders"});
    }
    if (facts->home_in_system)
        mount_add(planner,
                  (struct mount){MOUNT_EMPTY, facts->home_in_system, .is_folder = true, .reason = "the home folder"});
    list_each (linked, &facts->linked)
        if (!mount_is_reserved(linked->path))
            show_at(planner, linked->path, linked, false, "linked from /etc");
    list_each (mount, &planner->plan->mounts)
        mount->is_system = true;
}

static void add_scratch(struct planner *planner, const char *target, uint64_t size, const char *reason)
{
    mount_add(planner, (struct mount){MOUNT_SCRATCH, target, .is_folder = true, .writable = true, .size = size,
                                      .reason = reason});
}

static bool show_workspace(struct planner *planner)
{
    const struct policy *policy = planner->policy;
    const char *target = planner->plan->workspace;
    if (policy->view != WORKSPACE_ABSENT && mount_is_reserved(target))
        return fail_with_hint(planner->error, ERROR_INVALID, "show it elsewhere, as with --mount-at /workspace",
                              "the workspace cannot appear at %s, which the sandbox needs for itself", target);
    if (!plan_shows_workspace(planner)) {
        plan_withhold_workspace(planner);
        return true;
    }
    bool writable = policy->access == WORKSPACE_READ_WRITE;
    bind(planner, target, &(struct location){LOCATION_FOLDER, .path = policy->workspace}, writable, "the workspace");

    const struct git_facts *git = &planner->facts->git;
    if (git->common && !mount_is_reserved(git->common))
        show(planner, &(struct location){LOCATION_FOLDER, .path = git->common}, writable, "the git folder");
    list_each (store, &git->alternates)
        if (!mount_is_reserved(*store))
            show(planner, &(struct location){LOCATION_FOLDER, .path = *store}, false, "borrowed git objects");
    return true;
}

/* No mount point can be made in a folder of the host, and none may hide a folder that is shown too. */
static bool check_mount_at(struct planner *planner)
{
    const char *target = planner->plan->workspace;
    const struct location *on_host = &planner->facts->mount_at;
    if (text_equal(target, planner->policy->workspace))
        return true;
    const char *hint = "choose a new top-level folder, such as --mount-at /workspace";
    const struct mount *above = mount_above(&planner->plan->mounts, target);
    if (mount_shows_host(above) && (on_host->kind != LOCATION_FOLDER || on_host->links.count))
        return fail_with_hint(planner->error, ERROR_INVALID, hint,
                              "--mount-at %s lies in the host's %s, which has no such folder", target, above->target);
    list_each (mount, &planner->plan->mounts)
        if (path_within(mount->target, target) &&
            !(mount->kind == MOUNT_BIND && path_within(mount->source, planner->policy->workspace)))
            return fail_with_hint(planner->error, ERROR_INVALID, hint, "--mount-at %s would cover %s", target,
                                  mount->target);
    return true;
}

/* A link that a command could have made: in the workspace, or in a folder that --write opens. */
static const struct crossed_link *untrusted_link(const struct planner *planner, const struct location *grant)
{
    const struct crossed_link *link = location_link_within(grant, planner->policy->workspace);
    list_each (folder, &planner->facts->write)
        if (!link)
            link = location_link_within(grant, folder->path);
    return link;
}

static bool check_grant(struct planner *planner, const struct location *grant, bool writable, const char *flag)
{
    cordon_error **error = planner->error;
    const struct crossed_link *link = untrusted_link(planner, grant);
    if (link && (writable || !path_within(grant->path, planner->policy->workspace))) {
        error_set(error, ERROR_DENIED, "%s %s leads through the link %s, which a command could have made", flag,
                  grant->name, link->path);
        error_hint(error, "if you mean where it leads, pass %s %s", flag, grant->path);
        return false;
    }
    if (!location_exists(grant))
        return fail_with_cause(error, grant->cause, ERROR_NOT_FOUND, "create it first, or correct the path",
                               "%s %s: %s", flag, grant->name, text_of_errno(grant->cause));
    if (grant->kind == LOCATION_SPECIAL)
        return fail_with_hint(error, ERROR_DENIED, "name a file or a folder",
                              "%s %s is a socket, pipe or device, which would be a way out", flag, grant->name);
    if (mount_is_reserved(inside_path(planner, grant->path)))
        return fail_with_hint(error, ERROR_INVALID, "name only the folders that the command needs",
                              "%s %s would replace a part of the sandbox itself", flag, grant->name);
    return true;
}

static bool show_grants(struct planner *planner, const struct locations *grants, bool writable, const char *flag)
{
    list_each (grant, grants) {
        /* The command can create this missing path itself. Naming it only lifts git's protection. */
        const struct mount *cover = mount_covering(&planner->plan->mounts, inside_path(planner, grant->path));
        if (writable && grant->kind == LOCATION_MISSING && !grant->links.count && mount_shows_host(cover) &&
            cover->writable)
            continue;
        if (!check_grant(planner, grant, writable, flag))
            return false;
        if (writable)
            show(planner, grant, true, flag);
        else
            show_at(planner, inside_path(planner, grant->path), grant, false, flag);
    }
    return true;
}

/* After the grants, so that a folder which the user named keeps its reason and its right to be written. */
static void show_toolchains(struct planner *planner)
{
    /* Real paths come first: a link in a folder that is shown later must not get a mount on top of it. */
    list_each (part, &planner->facts->toolchains.shown)
        if (!mount_is_reserved(part->path))
            show_at(planner, inside_path(planner, part->path), part, false, TOOLCHAIN_REASON);
    list_each (part, &planner->facts->toolchains.shown)
        if (!mount_is_reserved(part->path))
            show(planner, part, false, TOOLCHAIN_REASON);
}

static void warn_of_strangers(struct planner *planner)
{
    list_each (store, &planner->facts->git.unproven_stores)
        if (!mount_shows_host(mount_covering(&planner->plan->mounts, *store)))
            list_add(planner->arena, &planner->plan->warnings,
                     arena_format(planner->arena,
                                  "the repository asks for the objects in %s, but no commit ties the two together; "
                                  "--read %s shows them",
                                  *store, *store));
}

/* A range maps the caller to root inside. Only a root caller can give a mount another owner. */
static void warn_of_folders_of_root(struct planner *planner)
{
    struct plan *plan = planner->plan;
    if (!plan->has_root_inside || !plan->root.layers.count || plan->id_map.kind != ID_MAP_RANGE || plan->uid == 0)
        return;
    list_each (mount, &plan->mounts)
        if (mount->kind == MOUNT_BIND && mount->writable)
            list_add(planner->arena, &plan->warnings,
                     arena_format(planner->arena,
                                  "your files in %s appear as root's, so the user %s can write only those that anyone "
                                  "may; pass --user root to write them all",
                                  mount->target, planner->user_name));
}

bool plan_views(struct planner *planner)
{
    show_system(planner);
    add_scratch(planner, "/dev/shm", planner->policy->limits.tmp_size, "scratch space");
    /* A writable root has room for these itself, and a snapshot then holds them. */
    for (size_t i = 0; i < COUNT_OF(scratch_folders) && !planner->policy->writable_root; i++)
        add_scratch(planner, scratch_folders[i], planner->policy->limits.tmp_size, "scratch space");
    if (planner->plan->intercepts || (planner->plan->has_proxy && planner->policy->is_long_lived))
        add_scratch(planner, INSIDE_TRUST, (uint64_t)16 << 20, "the proxy's certificate");
    else if (planner->policy->network.ssh_agent)
        add_scratch(planner, INSIDE_TRUST, (uint64_t)1 << 20, "--ssh-agent");
    if (!show_workspace(planner) || !show_grants(planner, &planner->facts->write, true, "--write") ||
        !show_grants(planner, &planner->facts->read, false, "--read"))
        return false;
    warn_of_folders_of_root(planner);
    show_toolchains(planner);
    /* Names that lead through links come last, as with toolchains. */
    list_each (grant, &planner->facts->read)
        show(planner, grant, false, "--read");
    warn_of_strangers(planner);
    return check_mount_at(planner);
}
