/* Hidden and protected paths. A path may be shown in several places, and is restricted in each. */
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "plan/planner.h"

struct restriction {
    const struct location *location;
    const char *reason;
    const struct git_control *control; /* NULL unless it is one of git's files */
    bool hides;
    bool keeps_absent;    /* when it is missing, it must stay so */
    bool yields_to_write; /* a --write of a path below it wins */
    bool is_disposable;   /* the host may remove it, and it is not covered again */
    bool *watched;        /* set when it needs the guard */
};

/*
 * If the host replaces a mounted folder such as .git, the mount above shows the new one. So the guard must watch from
 * the outermost mount that shows the same files. The workspace's mount follows its folder wherever that is moved.
 */
static const char *outermost_source(struct planner *planner, const struct mount *mount)
{
    const struct mount *above = mount_above(&planner->plan->mounts, mount->target);
    bool is_repeated = above && above->kind == MOUNT_BIND && !text_equal(mount->source, planner->policy->workspace) &&
                       text_equal(mount_source_at(planner->arena, above, mount->target), mount->source);
    return is_repeated ? outermost_source(planner, above) : mount->source;
}

/* The mounts through which a path of the host is seen, each with that path's target and its outermost source. */
static struct mounts views_of(struct planner *planner, const char *path)
{
    const struct mounts *mounts = &planner->plan->mounts;
    struct mounts views = {0};
    list_each (mount, mounts) {
        const char *rest = mount->kind == MOUNT_BIND ? path_below(path, mount->source) : NULL;
        if (!rest)
            continue;
        struct mount view = *mount;
        view.target = path_join(planner->arena, mount->target, rest);
        if (mount_covering(mounts, view.target) != mount)
            continue;
        view.source = outermost_source(planner, mount);
        list_add(planner->arena, &views, view);
    }
    return views;
}

static void watch(struct planner *planner, const struct restriction *restriction, const struct mount *view,
                  struct watch added)
{
    if (text_equal(added.path, view->source))
        return;
    added.root = view->source;
    added.writable = view->writable;
    added.hides = restriction->hides && added.kind != WATCH_LINK;
    added.is_guessed = text_equal(restriction->reason, SECRETS_REASON);
    added.is_git = restriction->control != NULL;
    if (added.is_git && added.kind != WATCH_LINK) {
        added.is_config = restriction->control->is_config;
        added.opt_in = restriction->control->opt_in;
        added.submodule = restriction->control->submodule;
    }
    if (restriction->watched)
        *restriction->watched = true;
    list_each (known, &planner->plan->watches) {
        if (text_equal(known->path, added.path)) {
            known->writable |= added.writable;
            known->hides |= added.hides;
            known->is_guessed &= added.is_guessed;
            known->is_config |= added.is_config;
            strings_add_once(planner->arena, &known->targets, view->target);
            return;
        }
    }
    list_add(planner->arena, &added.targets, view->target);
    list_add(planner->arena, &planner->plan->watches, added);
}

static void pin_folder(struct planner *planner, const struct mount *view, const char *path, const char *folder)
{
    const char *rest = path_below(path, folder);
    const char *target = view->target;
    for (; rest && rest[0]; rest += strcspn(rest, "/"), rest += strspn(rest, "/"))
        target = path_parent(planner->arena, target);
    list_add(planner->arena, &planner->pins, target);
}

static void hold_links(struct planner *planner, const struct restriction *restriction)
{
    list_each (link, &restriction->location->links) {
        struct mounts views = views_of(planner, link->path);
        list_each (view, &views) {
            if (!view->writable)
                continue;
            watch(planner, restriction, view, (struct watch){WATCH_LINK, link->path, .content = link->content});
            pin_folder(planner, view, link->path, path_parent(planner->arena, link->path));
        }
    }
}

static void keep_absent(struct planner *planner, const struct restriction *restriction, const struct mount *view)
{
    const struct location *location = restriction->location;
    if (!view->writable || !restriction->keeps_absent)
        return;
    watch(planner, restriction, view, (struct watch){WATCH_ABSENT, .path = location->path});
    /* The guard follows folders as they come and go, so git's own need no mount each. */
    if (!restriction->yields_to_write)
        pin_folder(planner, view, location->path, location->folder);
}

static void cover(struct planner *planner, const struct restriction *restriction, const struct mount *view)
{
    const struct location *location = restriction->location;
    struct mount mount = {
        .target = view->target, .is_folder = location->kind == LOCATION_FOLDER, .reason = restriction->reason};
    if (restriction->hides) {
        /* In a hidden folder above the workspace, only the path down to the workspace stays visible. */
        mount.kind = path_within(planner->plan->workspace, view->target) ? MOUNT_EMPTY : MOUNT_HIDDEN;
    } else if (view->writable) {
        mount.kind = MOUNT_BIND;
        mount.source = location->path;
    } else {
        return;
    }
    mount_add(planner, mount);
    if (!restriction->is_disposable)
        watch(planner, restriction, view, (struct watch){WATCH_MOUNT, .path = location->path});
}

/* What --read or --write shows of a restricted folder is restricted with it. */
static void restrict_below(struct planner *planner, const struct restriction *restriction)
{
    const char *path = restriction->location->path;
    const char *workspace = planner->policy->workspace;
    list_each (mount, &planner->plan->mounts) {
        if (mount->kind != MOUNT_BIND || !path_within(mount->source, path) || restriction->yields_to_write)
            continue;
        if (!restriction->hides)
            mount->writable = false;
        else if (!path_within(workspace, path) || !path_within(mount->source, workspace))
            *mount = (struct mount){MOUNT_HIDDEN, mount->target, .is_folder = mount->is_folder,
                                    .reason = restriction->reason};
    }
}

static bool apply(struct planner *planner, const struct restriction *restriction)
{
    const struct location *location = restriction->location;
    if (restriction->keeps_absent)
        hold_links(planner, restriction);
    struct mounts views = views_of(planner, location->path);
    list_each (view, &views) {
        if (location->kind == LOCATION_UNREADABLE && (view->writable || restriction->hides))
            return fail_with_cause(planner->error, location->cause, ERROR_DENIED,
                                   "make the folders above it searchable", "cannot protect %s: %s", location->name,
                                   text_of_errno(location->cause));
        if (location_exists(location))
            cover(planner, restriction, view);
        else
            keep_absent(planner, restriction, view);
    }
    restrict_below(planner, restriction);
    return true;
}

static bool apply_all(struct planner *planner, const struct locations *locations, struct restriction restriction)
{
    list_each (location, locations) {
        restriction.location = location;
        if (!apply(planner, &restriction))
            return false;
    }
    return true;
}

static bool is_named_by_write(const struct planner *planner, const char *path)
{
    list_each (grant, &planner->facts->write)
        if (text_equal(grant->path, path))
            return true;
    return false;
}

static bool check_not_opened_by_workspace(struct planner *planner, const char *control)
{
    list_each (grant, &planner->facts->write)
        if (path_within(grant->path, control) && strings_contain(&planner->policy->untrusted_write, grant->name))
            return fail_with_hint(planner->error, ERROR_DENIED,
                                  "read the policy file, and if you agree with it, run cordon trust on it",
                                  "a policy file in the workspace may not make %s writable until it is trusted, "
                                  "since the host runs what that says",
                                  grant->name);
    return true;
}

static bool protect_git(struct planner *planner)
{
    list_each (control, &planner->facts->git.controls) {
        if (!check_not_opened_by_workspace(planner, control->location.path))
            return false;
        if (control->is_opened || is_named_by_write(planner, control->location.path)) {
            planner->git_is_opened = true;
            continue;
        }
        struct restriction restriction = {&control->location,
                                          "git runs what it says",
                                          control,
                                          .keeps_absent = true,
                                          .yields_to_write = true,
                                          .is_disposable = control->is_disposable,
                                          .watched = &planner->git_is_watched};
        if (!apply(planner, &restriction))
            return false;
    }
    return true;
}

static bool protect_autorun(struct planner *planner)
{
    list_each (location, &planner->facts->autorun) {
        if (!check_not_opened_by_workspace(planner, location->path))
            return false;
        struct restriction restriction = {location, AUTORUN_REASON, .keeps_absent = true, .yields_to_write = true,
                                          .watched = &planner->paths_are_watched};
        if (!is_named_by_write(planner, location->path) && !apply(planner, &restriction))
            return false;
    }
    return true;
}

static bool protect_private_paths(struct planner *planner)
{
    list_each (each, &planner->facts->private_paths)
        if (!apply(planner, &(struct restriction){&each->location, PRIVATE_REASON, .keeps_absent = true,
                                                  .watched = &planner->paths_are_watched}))
            return false;
    return true;
}

static bool check_conflicts(struct planner *planner)
{
    const struct facts *facts = planner->facts;
    const struct policy *policy = planner->policy;
    list_each (own, &facts->own)
        list_each (mount, &planner->plan->mounts)
            if (mount->kind == MOUNT_BIND && path_within(mount->source, own->path))
                return fail_with_hint(planner->error, ERROR_DENIED, "copy what the command needs to another folder",
                                      "%s holds cordon's own config or state, which no command may see", mount->source);
    list_each (hidden, &facts->hide)
        if (path_within(policy->directory, hidden->path) && path_within(hidden->path, policy->workspace))
            return fail_with_hint(planner->error, ERROR_INVALID, "hide less, or choose another folder with -C",
                                  "--hide %s would hide the working directory", hidden->name);
    return true;
}

/* Only a workspace of / shows these, and the host's processes and devices are no part of it. */
static bool hide_kernel_folders(struct planner *planner)
{
    static const char *const folders[] = {"/proc", "/sys", "/dev", "/run"};
    for (size_t i = 0; text_equal(planner->policy->workspace, "/") && i < COUNT_OF(folders); i++) {
        struct location folder = {LOCATION_FOLDER, folders[i], folders[i], .folder = "/"};
        if (!apply(planner, &(struct restriction){&folder, "the host's own", .hides = true, .is_disposable = true}))
            return false;
    }
    return true;
}

/* A mount needs something to show, so a missing path cannot be opened by itself in a restricted folder. */
static void warn_of_idle_writes(struct planner *planner)
{
    list_each (grant, &planner->facts->write) {
        list_each (watch, &planner->plan->watches) {
            if (grant->kind != LOCATION_MISSING || watch->kind == WATCH_LINK ||
                !path_within(grant->path, watch->path) || text_equal(grant->path, watch->path))
                continue;
            list_add(planner->arena, &planner->plan->warnings,
                     arena_format(planner->arena,
                                  "--write %s has no effect, since it does not exist and %s is %s; "
                                  "create it first, or open that whole folder",
                                  grant->name, watch->path, watch->hides ? "hidden" : "protected"));
            break;
        }
    }
}

/* An accented letter is one character or two, and the user cannot see which. */
static void warn_of_idle_patterns(struct planner *planner)
{
    list_each (pattern, &planner->facts->idle_patterns)
        list_add(planner->arena, &planner->plan->warnings,
                 arena_format(planner->arena,
                              "the pattern '%s' matches nothing; a file's name may encode an accent differently, "
                              "so copy the name from ls, or put * in place of that letter",
                              *pattern));
}

static void warn_about_git(struct planner *planner)
{
    struct arena *arena = planner->arena;
    const struct policy *policy = planner->policy;
    const struct git_facts *git = &planner->facts->git;
    list_each (path, &git->tracked) {
        const char *whole = path_join(arena, policy->workspace, *path);
        const char *near = path_below(whole, policy->directory);
        const char *name = near && near[0] && near[0] != '~' && near[0] != '@' ? near : whole;
        list_add(arena, &planner->plan->warnings,
                 arena_format(arena,
                              "%s is hidden, but git tracks it, so its history still shows it, and `git add -A` fails "
                              "on it; --hide %s shows it, and --hide .git hides the history too",
                              *path, shell_quote(arena, arena_format(arena, "!%s", name))));
    }
    if (git->unproven_folder && !mount_shows_host(mount_covering(&planner->plan->mounts, git->unproven_folder))) {
        const char *folder = shell_quote(arena, git->unproven_folder);
        list_add(
            arena, &planner->plan->warnings,
            arena_format(arena,
                         "the workspace's .git names %s, but nothing there ties it to the workspace; if it is this "
                         "project's repository, %s %s shows it",
                         folder, policy->access == WORKSPACE_READ_WRITE ? "--write" : "--read", folder));
    }
}

bool plan_restrictions(struct planner *planner)
{
    const struct facts *facts = planner->facts;
    bool *watched = &planner->paths_are_watched;
    const struct {
        const struct locations *locations;
        struct restriction restriction;
    } groups[] = {
        {&facts->own, {.reason = "cordon's own files", .hides = true, .keeps_absent = true, .watched = watched}},
        {&facts->credentials, {.reason = SECRETS_REASON, .hides = true, .watched = watched}},
        {&facts->hide, {.reason = "--hide", .hides = true, .watched = watched}},
        {&facts->secret_files, {.reason = "holds a secret", .hides = true, .keeps_absent = true, .watched = watched}},
        {&facts->audit, {.reason = "the audit log", .hides = true, .keeps_absent = true, .watched = watched}},
        {&facts->toolchains.credentials, {.reason = "a toolchain's credentials", .hides = true, .watched = watched}},
        {&facts->sockets, {.reason = "a socket of the host", .hides = true, .watched = watched}},
        {&facts->masked, {.reason = "only root may read it", .hides = true}},
        {&facts->protect, {.reason = "--protect", .keeps_absent = true, .watched = watched}},
        {&facts->policy_files, {.reason = "a policy file", .keeps_absent = true, .watched = watched}},
    };
    if (!check_conflicts(planner) || !hide_kernel_folders(planner))
        return false;
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (!apply_all(planner, groups[i].locations, groups[i].restriction))
            return false;
    warn_of_idle_patterns(planner);
    warn_about_git(planner);
    if (!protect_autorun(planner) || !protect_private_paths(planner) || !protect_git(planner))
        return false;
    warn_of_idle_writes(planner);
    return true;
}
