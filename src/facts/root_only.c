/* What only root may read in /etc. It is masked where the command would have root's ids. */
#include "base/file.h"
#include "base/path.h"
#include "facts/facts.h"

#include <fcntl.h>
#include <sys/stat.h>

#define ETC_DEPTH_LIMIT 16

static void mask(struct arena *arena, const char *folder, const char *name, bool is_folder, struct locations *masked)
{
    const char *path = path_join(arena, folder, name);
    enum location_kind kind = is_folder ? LOCATION_FOLDER : LOCATION_FILE;
    list_add(arena, masked, (struct location){kind, .name = path, .path = path, .folder = folder});
}

/* False if the folder could not be searched, so that the caller masks it whole. */
// NOLINTNEXTLINE(misc-no-recursion): ETC_DEPTH_LIMIT bounds it
static bool find_private(struct arena *arena, const struct etc_search *search, const char *folder, unsigned depth,
                         struct locations *masked)
{
    if (search && search->before_folder)
        search->before_folder(search->context, folder);
    auto_dir DIR *dir = depth < ETC_DEPTH_LIMIT ? opendir(folder) : NULL;
    if (!dir)
        return false;
    for (const struct dirent *entry; (entry = folder_next(dir));) {
        const char *name = entry->d_name;
        struct stat status;
        if (entry->d_type == DT_LNK || fstatat(dirfd(dir), name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        mode_t needed = is_folder ? S_IROTH | S_IXOTH : S_IROTH;
        if ((status.st_mode & needed) != needed) {
            if (is_folder || status.st_size > 0)
                mask(arena, folder, name, is_folder, masked);
        } else if (is_folder && !find_private(arena, search, path_join(arena, folder, name), depth + 1, masked)) {
            mask(arena, folder, name, true, masked);
        }
    }
    return true;
}

void facts_gather_root_only(struct arena *arena, const struct policy *policy, const struct etc_search *search,
                            struct facts *facts)
{
    bool has_root_id = facts->identity.uid == 0 || facts->identity.gid == 0;
    if (policy->image || !has_root_id || facts->features.has_stand_in_for_root || facts->features.caller_is_root_inside)
        return;
    if (search && search->known)
        facts->masked = *search->known;
    else
        find_private(arena, search, "/etc", 0, &facts->masked);
}
