/* Finds the workspace's repository. Its files are untrusted, so a folder that they name outside must point back. */
#include "facts/git.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/credentials.h"
#include "facts/git_index.h"

#include <limits.h>

int git_open(int folder, const char *name)
{
    return openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
}

uint64_t git_big_endian(const unsigned char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

void git_format_id(char text[GIT_ID_SIZE], const unsigned char *id, size_t size)
{
    for (size_t i = 0; i < 2 * size; i++)
        text[i] = "0123456789abcdef"[id[i / 2] >> (i % 2 ? 0 : 4) & 15];
    text[2 * size] = '\0';
}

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

/* --separate-git-dir leaves no pointer back, but the index there describes the workspace's files. */
static bool indexes_checkout(const char *folder, const char *workspace)
{
    auto_close int git = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int checkout = open(workspace, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int index = git_open(git, "index");
    return faccessat(git, "objects", F_OK, 0) == 0 &&
           git_index_describes(&(struct git_index){index, {git, -1}}, checkout);
}

const char *git_named_folder(struct arena *arena, const char *checkout)
{
    struct location dot_git = locate(arena, checkout, ".git");
    if (dot_git.kind == LOCATION_FILE)
        return git_read_pointer(arena, checkout, ".git", "gitdir: ");
    return dot_git.kind == LOCATION_FOLDER ? dot_git.path : NULL;
}

static void find_repository(struct arena *arena, const char *workspace, struct git_facts *git)
{
    const char *folder = git_named_folder(arena, workspace);
    if (!folder)
        return;
    if (path_within(folder, workspace) || names_checkout(arena, folder, workspace) ||
        indexes_checkout(folder, workspace))
        git->common = folder;
    else
        git->common = worktree_common(arena, folder, path_join(arena, workspace, ".git"));
    git->folder = git->common ? folder : NULL;
    if (!git->common && locate(arena, folder, "HEAD").kind == LOCATION_FILE &&
        locate(arena, folder, "objects").kind == LOCATION_FOLDER)
        git->unproven_folder = folder;
}

bool git_uses_sha256(struct arena *arena, const char *folder)
{
    const char *git = git_named_folder(arena, folder);
    while (!git && strlen(folder) > 1) {
        folder = path_parent(arena, folder);
        git = git_named_folder(arena, folder);
    }
    if (!git)
        return false;
    const char *common = git_read_pointer(arena, git, "commondir", "");
    struct git_settings settings = {0};
    git_config_read(arena, path_join(arena, common ? common : git, "config"), &settings);
    list_each (setting, &settings)
        if (git_setting_is(setting, "extensions", "objectformat"))
            return text_equal(setting->value, "sha256");
    return false;
}

void git_gather_tracked(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    if (!facts->hide.count || !facts->git.folder)
        return;
    struct strings roots = {0};
    list_each (hidden, &facts->hide) {
        const char *relative = path_below(hidden->path, policy->workspace);
        if (relative && relative[0])
            list_add(arena, &roots, relative);
    }
    auto_close int folder = open(facts->git.folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int index = roots.count ? git_open(folder, "index") : -1;
    facts->git.tracked = git_index_used_roots(arena, &(struct git_index){index, {folder, -1}}, &roots);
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
    credential_files_ignore(arena, policy->workspace, &facts->credentials, &facts->git);
    git_gather_tracked(arena, policy, facts);
    bool writes = policy->access == WORKSPACE_READ_WRITE || facts->write.count;
    return !writes || git_gather_controls(arena, policy, facts, error);
}
