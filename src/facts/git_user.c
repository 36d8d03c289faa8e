/* What the command gets of the user's git config: only what is listed here, so never credentials or signing. */
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/git.h"

#include <fnmatch.h>

#define USER_FILE_COUNT_LIMIT 64

/* Patterns over section.key. Settings with a subsection name remotes and programs, and are never carried. */
static const char *const carried[] = {
    "user.name",        "user.email",         "author.name",       "author.email",
    "committer.name",   "committer.email",    "alias.*",           "advice.*",
    "color.*",          "init.defaultbranch", "core.autocrlf",     "core.eol",
    "core.safecrlf",    "core.whitespace",    "core.quotepath",    "core.abbrev",
    "core.commentchar", "merge.ff",           "merge.log",         "merge.conflictstyle",
    "merge.autostash",  "merge.rename*",      "pull.ff",           "pull.rebase",
    "rebase.*",         "rerere.*",           "push.default",      "push.autosetupremote",
    "push.followtags",  "fetch.prune",        "branch.autosetup*", "branch.sort",
    "diff.algorithm",   "diff.renames",       "diff.colormoved",   "status.*",
    "log.date",         "log.decorate",       "commit.cleanup",    "commit.verbose",
    "pretty.*",         "tag.sort",
};

struct user_config {
    struct arena *arena;
    const struct policy *policy;
    const struct git_facts *git;
    struct git_settings kept;
    const char *ignore_file;
    unsigned file_count;
};

static const char *xdg_file(struct arena *arena, const struct caller *caller, const char *name)
{
    const char *chosen = caller_variable(caller, "XDG_CONFIG_HOME");
    const char *folder = chosen && chosen[0] == '/' ? chosen : git_expand_home(arena, caller, "~/.config");
    return arena_format(arena, "%s/git/%s", folder, name);
}

struct strings git_user_files(struct arena *arena, const struct caller *caller)
{
    const char *chosen = caller_variable(caller, "GIT_CONFIG_GLOBAL");
    const char *names[] = {chosen ? "" : xdg_file(arena, caller, "config"),
                           chosen ? chosen : git_expand_home(arena, caller, "~/.gitconfig")};
    struct strings files = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i][0] == '/')
            list_add(arena, &files, names[i]);
    return files;
}

static bool is_carried(const struct git_setting *setting)
{
    char name[256];
    if (setting->subsection || !text_format(name, sizeof name, "%s.%s", setting->section, setting->key))
        return false;
    for (size_t i = 0; i < COUNT_OF(carried); i++)
        if (carried[i][0] == name[0] && fnmatch(carried[i], name, 0) == 0)
            return true;
    return false;
}

/* Only the gitdir condition of includeIf is supported. It is how people choose an identity for each folder. */
static bool include_applies(const struct user_config *config, const struct git_setting *setting, const char *folder)
{
    if (text_equal(setting->section, "include"))
        return true;
    const char *condition = setting->subsection ? setting->subsection : "";
    const char *any_case = text_after(condition, "gitdir/i:");
    const char *pattern = any_case ? any_case : text_after(condition, "gitdir:");
    if (!pattern)
        return false;

    struct arena *arena = config->arena;
    pattern = git_expand_home(arena, &config->policy->caller, pattern);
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

static void read_user_file(struct user_config *config, const char *name, unsigned depth)
{
    struct arena *arena = config->arena;
    if (depth > GIT_INCLUDE_DEPTH_LIMIT || ++config->file_count > USER_FILE_COUNT_LIMIT || access(name, R_OK) != 0)
        return;
    struct location file = locate(arena, config->policy->workspace, name);
    struct git_settings settings = {0};
    if (is_steered_by_workspace(config, &file) || !git_config_read(arena, file.path, &settings))
        return;

    /* A file in the workspace may give values, but not name other files to be copied in. */
    bool may_name_files = !path_within(file.path, config->policy->workspace);
    const char *folder = path_parent(arena, file.name);
    list_each (setting, &settings) {
        if (is_carried(setting))
            list_add(arena, &config->kept, *setting);
        else if (may_name_files && git_setting_is(setting, "core", "excludesfile"))
            config->ignore_file = git_expand_home(arena, &config->policy->caller, setting->value);
        else if (may_name_files && git_setting_is_include(setting) && include_applies(config, setting, folder))
            read_user_file(config,
                           path_join(arena, folder, git_expand_home(arena, &config->policy->caller, setting->value)),
                           depth + 1);
    }
}

void git_gather_user(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    struct user_config config = {arena, policy, &facts->git, .ignore_file = xdg_file(arena, &policy->caller, "ignore")};
    struct strings files = git_user_files(arena, &policy->caller);
    list_each (file, &files)
        read_user_file(&config, *file, 0);
    if (config.kept.count)
        facts->git.settings = git_config_format(arena, &config.kept);

    if (access(path_join(arena, policy->workspace, config.ignore_file), R_OK) != 0)
        return;
    struct location ignores = locate(arena, policy->workspace, config.ignore_file);
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (!is_steered_by_workspace(&config, &ignores) && file_read(AT_FDCWD, ignores.path, &content))
        facts->git.ignores = arena_copy(arena, buffer_text(&content));
}
