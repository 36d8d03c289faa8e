/* Reads the user's git settings from where git would, and makes the copies that the command gets. */
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/git.h"

#include <fnmatch.h>

#define USER_FILE_COUNT_LIMIT 64
#define SYSTEM_CONFIG "/etc/gitconfig"

struct user_config {
    struct arena *arena;
    const struct policy *policy;
    struct git_facts *git;
    struct git_settings repository; /* which the command reads for itself */
    struct git_settings all;        /* what applies outside, in git's order */
    unsigned file_count;
};

struct source {
    const char *folder;  /* where its includes start */
    bool may_name_files; /* a file in the workspace may give values, but not name other files to be copied in */
    bool is_shown;       /* the command reads this very file */
    unsigned depth;
};

static void read_user_file(struct user_config *config, const char *name, unsigned depth, struct git_settings *carried);

static const char *xdg_file(struct arena *arena, const struct caller *caller, const char *name)
{
    const char *chosen = caller_variable(caller, "XDG_CONFIG_HOME");
    const char *folder = chosen && chosen[0] == '/' ? chosen : git_expand_path(arena, caller, "~/.config");
    return arena_format(arena, "%s/git/%s", folder, name);
}

struct strings git_user_files(struct arena *arena, const struct caller *caller)
{
    const char *system = caller_variable(caller, "GIT_CONFIG_SYSTEM");
    const char *no_system = caller_variable(caller, "GIT_CONFIG_NOSYSTEM");
    if (no_system && git_setting_is_true(&(struct git_setting){.value = no_system}))
        system = "";
    const char *chosen = caller_variable(caller, "GIT_CONFIG_GLOBAL");
    const char *names[] = {system ? system : SYSTEM_CONFIG, chosen ? "" : xdg_file(arena, caller, "config"),
                           chosen ? chosen : git_expand_path(arena, caller, "~/.gitconfig")};
    struct strings files = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i][0] == '/')
            list_add(arena, &files, names[i]);
    return files;
}

static bool has_remote(const struct user_config *config, const char *pattern)
{
    /* fnmatch has no "**", so in a pattern that uses it every star crosses slashes. */
    list_each (setting, &config->repository)
        if (git_setting_is(setting, "remote", "url") &&
            fnmatch(pattern, setting->value, strstr(pattern, "**") ? 0 : FNM_PATHNAME) == 0)
            return true;
    return false;
}

/* These conditions are settled here, so that the identities of other projects stay outside. */
static bool include_applies(const struct user_config *config, const struct git_setting *setting, const char *folder)
{
    if (text_equal(setting->section, "include"))
        return true;
    const char *condition = setting->subsection ? setting->subsection : "";
    const char *url = text_after(condition, "hasconfig:remote.*.url:");
    if (url)
        return has_remote(config, url);
    const char *any_case = text_after(condition, "gitdir/i:");
    const char *pattern = any_case ? any_case : text_after(condition, "gitdir:");
    if (!pattern)
        return false;

    struct arena *arena = config->arena;
    pattern = git_expand_path(arena, &config->policy->caller, pattern);
    if (text_after(pattern, "./"))
        pattern = arena_format(arena, "%s%s", folder, pattern + 1);
    const char *before = pattern[0] == '/' || pattern[0] == '*' ? "" : "*/";
    pattern = arena_format(arena, "%s%s%s", before, pattern, text_ends_with(pattern, "/") ? "*" : "");
    const char *git = config->git->folder ? config->git->folder : path_join(arena, config->policy->workspace, ".git");
    return fnmatch(pattern, git, any_case ? FNM_CASEFOLD : 0) == 0;
}

static bool is_steered_by_workspace(const struct user_config *config, const struct location *file)
{
    const char *workspace = config->policy->workspace;
    return location_link_within(file, workspace) && !path_within(file->path, workspace);
}

/* Returns its path inside. */
static const char *add_copy(struct user_config *config, const char *content)
{
    const char *path = arena_format(config->arena, GIT_COPY_PREFIX "%zu", config->git->copies.count);
    list_add(config->arena, &config->git->copies, (struct copied_file){path, content});
    return path;
}

/* A relative path is left to git, which starts it at each checkout. NULL if there is nothing to copy. */
static const char *copy_file(struct user_config *config, const char *name)
{
    if (name[0] != '/')
        return name;
    if (access(name, R_OK) != 0 || ++config->file_count > USER_FILE_COUNT_LIMIT)
        return NULL;
    struct location file = locate(config->arena, config->policy->workspace, name);
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (is_steered_by_workspace(config, &file) || !file_read(AT_FDCWD, file.path, &content))
        return NULL;
    return add_copy(config, arena_copy(config->arena, buffer_text(&content)));
}

/* The branch changes during a run, so that condition is left to git, with a copy of its own. */
static void take_include(struct user_config *config, const struct source *source, struct git_setting setting,
                         struct git_settings *carried)
{
    struct arena *arena = config->arena;
    const char *name = path_join(arena, source->folder, git_expand_path(arena, &config->policy->caller, setting.value));
    if (include_applies(config, &setting, source->folder)) {
        read_user_file(config, name, source->depth + 1, carried);
    } else if (setting.subsection && text_after(setting.subsection, "onbranch:")) {
        struct git_settings included = {0};
        read_user_file(config, name, source->depth + 1, &included);
        setting.value = add_copy(config, git_config_format(arena, &included));
        list_add(arena, carried, setting);
    }
}

static void take_setting(struct user_config *config, const struct source *source, struct git_setting setting,
                         struct git_settings *carried)
{
    struct arena *arena = config->arena;
    const struct caller *caller = &config->policy->caller;
    list_add(arena, &config->all, setting);
    enum git_kind kind = git_setting_kind(&setting);
    if (source->may_name_files && git_setting_is_include(&setting)) {
        take_include(config, source, setting, carried);
    } else if (kind == GIT_FILE && source->may_name_files) {
        const char *copy = copy_file(config, git_expand_path(arena, caller, setting.value));
        setting.value = copy ? copy : "/dev/null";
        list_add(arena, carried, setting);
    } else if (kind == GIT_FOLDER) {
        setting.value = git_expand_path(arena, caller, setting.value);
        list_add(arena, carried, setting);
    } else if ((kind == GIT_PLAIN || kind == GIT_COMMAND) && !source->is_shown) {
        setting.value = git_carried_value(arena, caller, &setting);
        list_add(arena, carried, setting);
    }
}

static void read_user_file(struct user_config *config, const char *name, unsigned depth, struct git_settings *carried)
{
    struct arena *arena = config->arena;
    if (depth > GIT_INCLUDE_DEPTH_LIMIT || ++config->file_count > USER_FILE_COUNT_LIMIT || access(name, R_OK) != 0)
        return;
    struct location file = locate(arena, config->policy->workspace, name);
    struct git_settings settings = {0};
    if (is_steered_by_workspace(config, &file) || !git_config_read(arena, file.path, &settings))
        return;

    struct source source = {path_parent(arena, file.name), !path_within(file.path, config->policy->workspace),
                            depth == 0 && text_equal(file.path, SYSTEM_CONFIG) && !config->policy->image, depth};
    list_each (setting, &settings)
        take_setting(config, &source, *setting, carried);
}

static void take_default_file(struct user_config *config, const char *key, const char *name,
                              struct git_settings *carried)
{
    const char *path = xdg_file(config->arena, &config->policy->caller, name);
    const char *copy = path[0] == '/' ? copy_file(config, path) : NULL;
    if (copy)
        list_add(config->arena, carried, (struct git_setting){"core", NULL, key, .value = copy});
}

/* Settings in variables outrank the repository's, so they are passed as variables too. */
static void take_variables(struct user_config *config)
{
    struct arena *arena = config->arena;
    struct git_settings given = git_variable_settings(arena, &config->policy->caller);
    struct git_settings carried = {0};
    list_each (setting, &given)
        take_setting(config, &(struct source){"/", .may_name_files = true}, *setting, &carried);
    config->git->variables = git_settings_as_variables(arena, &carried);
}

static void note_what_is_left_out(struct user_config *config)
{
    struct git_facts *git = config->git;
    list_each (setting, &config->all) {
        bool is_signing = text_equal(setting->key, "gpgsign") && !setting->subsection;
        if (is_signing && text_equal(setting->section, "commit"))
            git->signs_commits = git_setting_is_true(setting);
        else if (is_signing && text_equal(setting->section, "tag"))
            git->signs_tags = git_setting_is_true(setting);
        else if (git_setting_is(setting, "core", "hookspath"))
            git->hooks = git_expand_path(config->arena, &config->policy->caller, setting->value);
    }
}

static void read_all(struct user_config *config, struct git_settings *carried)
{
    struct strings files = git_user_files(config->arena, &config->policy->caller);
    config->git->skips_system = !strings_contain(&files, SYSTEM_CONFIG);
    list_each (file, &files)
        read_user_file(config, *file, 0, carried);
    list_each (setting, &config->repository)
        list_add(config->arena, &config->all, *setting);
    take_variables(config);
}

const char *git_excludes_file(struct arena *arena, const struct policy *policy)
{
    const char *top = policy->workspace;
    struct git_facts git = {.folder = git_named_folder(arena, top)};
    while (!git.folder && strlen(top) > 1)
        git.folder = git_named_folder(arena, top = path_parent(arena, top));
    struct user_config config = {arena, policy, .git = &git};
    if (git.folder) {
        const char *common = git_read_pointer(arena, git.folder, "commondir", "");
        git_config_read(arena, path_join(arena, common ? common : git.folder, "config"), &config.repository);
    }
    read_all(&config, &(struct git_settings){0});
    const char *path = xdg_file(arena, &policy->caller, "ignore");
    list_each (setting, &config.all)
        if (git_setting_is(setting, "core", "excludesfile"))
            path = git_expand_path(arena, &policy->caller, setting->value);
    return path_join(arena, git.folder ? top : policy->workspace, path);
}

void git_gather_user(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    struct user_config config = {arena, policy, .git = &facts->git};
    if (facts->git.common)
        git_config_read(arena, path_join(arena, facts->git.common, "config"), &config.repository);

    struct git_settings carried = {0};
    take_default_file(&config, "excludesfile", "ignore", &carried);
    take_default_file(&config, "attributesfile", "attributes", &carried);
    read_all(&config, &carried);

    git_require_filters(arena, &config.all, &carried);
    note_what_is_left_out(&config);
    if (carried.count)
        facts->git.settings = git_config_format(arena, &carried);
}
