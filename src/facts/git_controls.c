/* Lists the files through which a repository makes the host's git run something. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"

#include <limits.h>

#define CONTROL_LIMIT 12000 /* a submodule has about seven, and a worktree four */
#define STEP_LIMIT 65536
#define NESTING_LIMIT 32

struct search {
    struct arena *arena;
    const struct policy *policy;
    struct facts *facts;
    struct strings user_hooks; /* core.hooksPath from outside the repository, which applies to every checkout */
    struct strings folders;    /* the git folders seen */
    bool config_is_writable;
    unsigned steps, nesting;
    const char *problem; /* why the list is not whole */
    int cause;           /* its errno, or 0 */
};

static void search_checkout(struct search *search, const char *checkout);
static void search_git_folder(struct search *search, const char *folder, const char *checkout);

static bool may_go_on(struct search *search)
{
    if (++search->steps > STEP_LIMIT || search->facts->git.controls.count > CONTROL_LIMIT ||
        search->nesting > NESTING_LIMIT)
        search->problem = "it has too many submodules, worktrees or included files";
    return !search->problem;
}

static void note_unreadable(struct search *search, const char *path, int cause)
{
    search->problem = arena_format(search->arena, "%s cannot be read: %s", path, text_of_errno(cause));
    search->cause = cause;
}

static struct location add_control(struct search *search, const char *base, const char *name, bool is_disposable)
{
    struct git_control control = {locate(search->arena, base, name), .is_disposable = is_disposable};
    list_add(search->arena, &search->facts->git.controls, control);
    return control.location;
}

/* The entries of one type, as paths. */
static struct strings list_folder(struct search *search, const char *folder, unsigned char type)
{
    struct strings paths = {0};
    auto_dir DIR *dir = opendir(folder);
    if (!dir && errno != ENOENT && errno != ENOTDIR && path_within(folder, search->policy->workspace))
        note_unreadable(search, folder, errno);
    for (const struct dirent *entry; dir && (entry = readdir(dir)) && may_go_on(search);)
        if ((entry->d_type == type || entry->d_type == DT_UNKNOWN) && !text_equal(entry->d_name, ".") &&
            !text_equal(entry->d_name, ".."))
            list_add(search->arena, &paths, path_join(search->arena, folder, entry->d_name));
    return paths;
}

/* A hook is often a link to a script in the checkout. */
static void search_hooks(struct search *search, const char *base, const char *name)
{
    /* A git that is older than this prefix takes it for a part of the name. */
    if (text_after(name, ":(optional)"))
        search_hooks(search, base, arena_format(search->arena, "./%s", name));
    struct location hooks =
        add_control(search, base, git_expand_path(search->arena, &search->policy->caller, name), false);
    if (hooks.kind != LOCATION_FOLDER)
        return;
    struct strings links = list_folder(search, hooks.path, DT_LNK);
    list_each (link, &links)
        add_control(search, hooks.path, *link, false);
}

/* Appends the settings of a config and of all that it includes, whatever the conditions: those can come true later. */
static void search_config(struct search *search, const char *base, const char *name, unsigned depth,
                          struct git_settings *all)
{
    struct location file = locate(search->arena, base, name);
    list_add(search->arena, &search->facts->git.controls, (struct git_control){file, .is_config = true});
    if (file.kind != LOCATION_FILE || depth > GIT_INCLUDE_DEPTH_LIMIT || !may_go_on(search))
        return;
    struct git_settings settings = {0};
    if (!git_config_read(search->arena, file.path, &settings) &&
        (errno != EACCES || path_within(file.path, search->policy->workspace)))
        note_unreadable(search, file.path, errno);
    const char *folder =
        file.links.count ? locate(search->arena, base, path_parent(search->arena, file.name)).path : file.folder;
    list_each (setting, &settings) {
        list_add(search->arena, all, *setting);
        if (git_setting_is_include(setting) && text_after(setting->value, ":(optional)") && may_go_on(search))
            search_config(search, folder, setting->value, depth + 1, all);
        if (git_setting_is_include(setting) && may_go_on(search))
            search_config(search, folder, git_expand_path(search->arena, &search->policy->caller, setting->value),
                          depth + 1, all);
    }
}

static void search_own_config(struct search *search, const char *folder, struct git_settings *settings)
{
    struct git_facts *git = &search->facts->git;
    size_t index = git->controls.count;
    search_config(search, folder, "config", 0, settings);
    if (index == git->controls.count)
        return;
    struct git_control *config = &git->controls.items[index];
    const char *relative = path_below(config->location.path, search->policy->workspace);
    /* Writing a submodule's config gives no more power than writing the main one, so one flag allows both. */
    bool is_workspaces = git->common && path_within(config->location.path, git->common);
    config->opt_in = is_workspaces ? ".git/config" : relative ? relative : config->location.path;
    config->is_opened = is_workspaces && search->config_is_writable;
}

/* git adopts what it finds in the place of a submodule that was never cloned. Cloning one needs the config anyway. */
static void keep_missing(struct search *search, const char *base, const char *name, const char *submodule)
{
    struct git_control control = {locate(search->arena, base, name), .submodule = submodule};
    if (!search->config_is_writable && control.location.kind == LOCATION_MISSING)
        list_add(search->arena, &search->facts->git.controls, control);
}

/* A submodule's name may hold slashes, so its git folder lies at any depth. */
static void search_modules(struct search *search, const char *folder, bool is_git_folder)
{
    static const char *const git_folders[] = {"objects", "refs",    "logs",      "hooks",   "info",
                                              "lfs",     "modules", "worktrees", "rr-cache"};
    search->nesting++;
    struct strings children = list_folder(search, folder, DT_DIR);
    list_each (child, &children) {
        bool belongs_to_git = false;
        for (size_t i = 0; is_git_folder && i < COUNT_OF(git_folders); i++)
            belongs_to_git |= text_equal(path_name(*child), git_folders[i]);
        if (belongs_to_git)
            continue;
        bool has_config = locate(search->arena, *child, "config").kind == LOCATION_FILE;
        if (has_config)
            search_git_folder(search, *child, NULL);
        search_modules(search, *child, has_config);
    }
    search->nesting--;
}

bool git_worktree_is_private(struct arena *arena, const struct policy *policy, const char *folder)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(PATH_MAX);
    if (!policy->private_paths.count || !file_read(AT_FDCWD, path_join(arena, folder, "gitdir"), &text))
        return false;
    const char *line = buffer_text(&text);
    const char *dot_git = path_join(arena, folder, arena_copy_bytes(arena, line, strcspn(line, "\n")));
    const char *moved = policy->mount_at ? path_below(dot_git, policy->mount_at) : NULL;
    dot_git = moved ? path_join(arena, policy->workspace, moved) : dot_git;
    list_each (path, &policy->private_paths)
        if (text_ends_with(*path, "/") && text_after(dot_git, *path))
            return locate(arena, policy->workspace, dot_git).kind == LOCATION_MISSING;
    return false;
}

static void search_worktrees(struct search *search, const char *common, struct git_settings *settings)
{
    struct arena *arena = search->arena;
    const char *own = search->facts->git.folder;
    struct strings folders = list_folder(search, path_join(arena, common, "worktrees"), DT_DIR);
    list_each (folder, &folders) {
        bool is_other = !own || !text_equal(*folder, own);
        if (is_other && git_worktree_is_private(arena, search->policy, *folder))
            continue;
        add_control(search, *folder, "commondir", is_other);
        add_control(search, *folder, "gitdir", is_other);
        search_config(search, *folder, "config.worktree", 0, settings);
        search_modules(search, path_join(arena, *folder, "modules"), false);
        const char *dot_git = git_read_pointer(arena, *folder, "gitdir", "");
        if (dot_git && is_other && text_equal(path_name(dot_git), ".git"))
            add_control(search, search->policy->workspace, dot_git, true);
    }
}

static void search_git_folder(struct search *search, const char *folder, const char *checkout)
{
    struct arena *arena = search->arena;
    if (!may_go_on(search) || strings_contain(&search->folders, folder))
        return;
    list_add(arena, &search->folders, folder);
    search->nesting++;

    struct git_settings settings = {0};
    search_own_config(search, folder, &settings);
    search_config(search, folder, "config.worktree", 0, &settings);
    search_hooks(search, folder, "hooks");
    add_control(search, folder, "objects/info/alternates", false);
    if (add_control(search, folder, "commondir", false).kind == LOCATION_FILE) {
        const char *common = git_read_pointer(arena, folder, "commondir", "");
        if (common)
            search_git_folder(search, common, checkout);
    }
    search_worktrees(search, folder, &settings);

    list_each (setting, &settings) {
        if (checkout || !git_setting_is(setting, "core", "worktree"))
            continue;
        checkout = locate(arena, folder, setting->value).path;
        search_checkout(search, checkout);
    }
    list_each (setting, &settings)
        if (git_setting_is(setting, "core", "hookspath"))
            search_hooks(search, checkout ? checkout : folder, setting->value);
    list_each (hooks, &search->user_hooks)
        search_hooks(search, checkout ? checkout : folder, *hooks);
    search_modules(search, path_join(arena, folder, "modules"), false);
    search->nesting--;
}

static void search_submodules(struct search *search, const char *checkout, const char *folder)
{
    struct git_settings settings = {0};
    git_config_read(search->arena, path_join(search->arena, checkout, ".gitmodules"), &settings);
    list_each (setting, &settings) {
        if (!git_setting_is(setting, "submodule", "path") || !may_go_on(search))
            continue;
        if (setting->subsection && !strstr(setting->subsection, ".."))
            keep_missing(search, folder, arena_format(search->arena, "modules/%s", setting->subsection),
                         setting->subsection);
        struct location submodule = locate(search->arena, checkout, setting->value);
        const char *rest = path_below(submodule.path, checkout);
        if (!rest || !rest[0] || submodule.kind != LOCATION_FOLDER)
            continue;
        keep_missing(search, submodule.path, ".git", setting->subsection);
        search_checkout(search, submodule.path);
    }
}

static void search_checkout(struct search *search, const char *checkout)
{
    struct location dot_git = locate(search->arena, checkout, ".git");
    if (dot_git.kind == LOCATION_MISSING || !may_go_on(search))
        return;
    const char *folder = dot_git.path;
    if (dot_git.kind != LOCATION_FOLDER) {
        add_control(search, checkout, ".git", false);
        folder = git_read_pointer(search->arena, checkout, ".git", "gitdir: ");
    } else if (dot_git.links.count) {
        add_control(search, checkout, ".git/config", false);
    }
    if (!folder)
        return;

    const struct git_facts *git = &search->facts->git;
    search->nesting++;
    search_git_folder(search, git->folder && text_equal(folder, git->folder) ? git->common : folder, checkout);
    search_submodules(search, checkout, folder);
    search->nesting--;
}

/* A folder that the command can write may be a checkout, or a git folder itself. */
static void search_writable(struct search *search, const char *folder)
{
    bool is_dot_git = text_equal(path_name(folder), ".git");
    search_checkout(search, is_dot_git ? path_parent(search->arena, folder) : folder);
    if (!is_dot_git && locate(search->arena, folder, "HEAD").kind == LOCATION_FILE &&
        locate(search->arena, folder, "objects").kind == LOCATION_FOLDER)
        search_git_folder(search, folder, NULL);
}

bool git_gather_controls(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    struct search search = {arena, policy, .facts = facts};
    const char *config = facts->git.common ? path_join(arena, facts->git.common, "config") : "";
    list_each (grant, &facts->write)
        search.config_is_writable |= text_equal(grant->path, config);

    struct git_settings settings = git_variable_settings(arena, &policy->caller);
    struct strings files = git_user_files(arena, &policy->caller);
    strings_add_once(arena, &files, "/etc/gitconfig");
    list_each (setting, &settings)
        if (git_setting_is_include(setting))
            list_add(arena, &files, git_expand_path(arena, &policy->caller, setting->value));
    list_each (file, &files)
        search_config(&search, policy->workspace, *file, 0, &settings);
    list_each (setting, &settings)
        if (git_setting_is(setting, "core", "hookspath"))
            strings_add_once(arena, &search.user_hooks, setting->value);

    search_writable(&search, policy->workspace);
    list_each (grant, &facts->write)
        if (grant->kind == LOCATION_FOLDER)
            search_writable(&search, grant->path);
    if (search.problem)
        return fail_with_cause(error, search.cause, ERROR_UNSUPPORTED,
                               "repair the repository, or use a read-only policy", "cannot protect the repository: %s",
                               search.problem);
    return true;
}
