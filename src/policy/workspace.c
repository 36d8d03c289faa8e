#include "policy/workspace.h"

#include "base/path.h"
#include "base/places.h"
#include "base/text.h"

#include <sys/stat.h>

const char *workspace_resolve_folder(struct arena *arena, const char *path, const char *kind, const char *flag,
                                     cordon_error **error)
{
    const char *resolved = path_resolve(arena, path);
    struct stat status;
    if (!resolved && errno == ENOENT)
        error_set(error, ERROR_NOT_FOUND, "the %s %s does not exist", kind, path);
    else if (!resolved || stat(resolved, &status) != 0)
        error_set_errno(error, "cannot use %s as the %s", path, kind);
    else if (!S_ISDIR(status.st_mode))
        error_set(error, ERROR_INVALID, "the %s %s is not a folder", kind, path);
    else
        return resolved;
    error_hint(error, "give %s a folder that exists and that you can enter", flag);
    return NULL;
}

/* root works for whoever owns the directory, as under sudo or on a checkout mounted into a container. */
static bool is_own(const struct stat *status, const char *directory)
{
    struct stat start;
    uid_t caller = geteuid();
    return status->st_uid == caller || (caller == 0 && stat(directory, &start) == 0 && status->st_uid == start.st_uid);
}

static const char *find_repository(struct arena *arena, const char *directory, const char *home)
{
    for (const char *folder = directory; folder[0] && !path_within(home, folder); folder = path_parent(arena, folder)) {
        const char *git = path_join(arena, folder, ".git");
        struct stat git_status;
        struct stat folder_status;
        if (lstat(git, &git_status) != 0)
            continue;
        if (S_ISDIR(git_status.st_mode) && access(path_join(arena, git, "HEAD"), F_OK) != 0)
            continue;
        /* Anyone can plant a .git in a shared folder such as /tmp, to widen the workspace of those who work below. */
        bool is_callers = stat(folder, &folder_status) == 0 && !(folder_status.st_mode & S_ISVTX) &&
                          is_own(&folder_status, directory) && is_own(&git_status, directory);
        return is_callers ? folder : NULL;
    }
    return NULL;
}

const char *workspace_find(struct arena *arena, const struct caller *caller, const char *directory,
                           cordon_error **error)
{
    const char *home = place_home(arena, caller);
    const char *real_home = home ? path_resolve(arena, home) : NULL;
    home = real_home ? real_home : "/";
    if (!path_within(home, directory)) {
        const char *repository = find_repository(arena, directory, home);
        return repository ? repository : directory;
    }
    error_set(error, ERROR_DENIED, "the workspace would be %s, which %s", directory,
              text_equal(directory, "/")    ? "is the whole machine"
              : text_equal(directory, home) ? "is your home folder"
                                            : "holds your home folder");
    error_hint(error, "change to a project's folder, or name this one outright: --workspace %s", directory);
    return NULL;
}
