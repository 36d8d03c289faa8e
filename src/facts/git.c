/* Finds the workspace's repository. Its files are untrusted, so a folder that they name outside must point back. */
#include "facts/git.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <limits.h>

const char *git_read_pointer(struct arena *arena, const char *folder, const char *name, const char *prefix)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(PATH_MAX);
    if (!file_read(AT_FDCWD, path_join(arena, folder, name), &content))
        return NULL;
    const char *line = text_after(buffer_text(&content), prefix);
    if (!line)
        return NULL;
    struct location target = locate(arena, folder, arena_copy_bytes(arena, line, strcspn(line, "\r\n")));
    return location_exists(&target) ? target.path : NULL;
}

/* The common folder of a linked worktree whose git folder points back at it, or NULL. */
static const char *worktree_common(struct arena *arena, const char *folder, const char *dot_git)
{
    const char *back = git_read_pointer(arena, folder, "gitdir", "");
    const char *common = git_read_pointer(arena, folder, "commondir", "");
    bool is_linked = back && common && text_equal(back, dot_git) &&
                     text_equal(path_join(arena, common, "worktrees"), path_parent(arena, folder));
    return is_linked ? common : NULL;
}

/* A submodule's git folder points back through core.worktree. */
static bool names_checkout(struct arena *arena, const char *folder, const char *workspace)
{
    struct git_settings settings = {0};
    git_config_read(arena, path_join(arena, folder, "config"), &settings);
    list_each (setting, &settings)
        if (git_setting_is(setting, "core", "worktree"))
            return text_equal(locate(arena, folder, setting->value).path, workspace);
    return false;
}

static void find_repository(struct arena *arena, const char *workspace, struct git_facts *git)
{
    struct location dot_git = locate(arena, workspace, ".git");
    const char *folder = dot_git.kind == LOCATION_FOLDER ? dot_git.path : NULL;
    if (dot_git.kind == LOCATION_FILE)
        folder = git_read_pointer(arena, workspace, ".git", "gitdir: ");
    if (!folder)
        return;
    if (path_within(folder, workspace) || names_checkout(arena, folder, workspace))
        git->common = folder;
    else
        git->common = worktree_common(arena, folder, dot_git.name);
    git->folder = git->common ? folder : NULL;
}

/* `--write .git/config` means the repository's config even where .git is only a pointer. */
static void redirect_opt_ins(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    const char *dot_git = path_join(arena, policy->workspace, ".git");
    if (text_equal(dot_git, facts->git.common))
        return;
    list_each (grant, &facts->write) {
        const char *rest = path_below(grant->name, dot_git);
        if (!rest || (rest[0] && location_exists(grant)))
            continue;
        /* The name stays as it was given, since trust is judged by it. */
        const char *name = grant->name;
        *grant = locate(arena, facts->git.common, rest);
        grant->name = name;
    }
    bool protects_all = false;
    list_each (protected, &facts->protect)
        protects_all |= text_equal(protected->name, dot_git);
    if (protects_all)
        list_add(arena, &facts->protect, locate(arena, facts->git.common, "."));
}

bool facts_gather_git(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    if (policy->view == WORKSPACE_ABSENT)
        return true;
    find_repository(arena, policy->workspace, &facts->git);
    if (facts->git.folder) {
        git_gather_alternates(arena, policy, facts);
        redirect_opt_ins(arena, policy, facts);
    }
    git_gather_user(arena, policy, facts);
    git_gather_tracked(arena, policy, facts);
    bool writes = policy->access == WORKSPACE_READ_WRITE || facts->write.count;
    return !writes || git_gather_controls(arena, policy, facts, error);
}
