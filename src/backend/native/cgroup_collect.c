#include "backend/native/cgroup_collect.h"

#include "backend/lease.h"
#include "backend/native/cgroup.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

/* A folder has two links, and one for each folder in it. */
#define LINKS_WITH_ONE_CHILD 3

static bool is_named_after_a_run(const char *name)
{
    const char *id = text_after(name, CGROUP_PREFIX);
    return id && strlen(id) == RUN_ID_SIZE - 1 && strspn(id, "0123456789abcdef") == RUN_ID_SIZE - 1;
}

static bool list_candidates(struct arena *arena, const char *parent, int64_t minimum_age, struct strings *found,
                            cordon_error **error)
{
    auto_dir DIR *dir = opendir(parent);
    if (!dir)
        return fail_errno(error, "cannot list %s", parent);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        struct stat status;
        if (is_named_after_a_run(entry->d_name) && fstatat(dirfd(dir), entry->d_name, &status, 0) == 0 &&
            status.st_uid == geteuid() && (!minimum_age || time(NULL) - status.st_mtime > minimum_age / SECOND))
            strings_add_once(arena, found, path_join(arena, parent, entry->d_name));
    }
    return true;
}

static bool has_several_children(const char *parent)
{
    struct stat status;
    return stat(parent, &status) == 0 && status.st_nlink > LINKS_WITH_ONE_CHILD;
}

bool cgroup_collect(const struct cgroup_place *place, struct instance *instance, bool only_if_due, size_t *removed,
                    cordon_error **error)
{
    struct arena *arena = instance->arena;
    struct strings parents = {0};
    for (enum controller each = 0; each < CONTROLLER_COUNT; each++)
        if (place->parents[each])
            strings_add_once(arena, &parents, place->parents[each]);

    /* A run that finds only its own cgroups stops after this cheap check. */
    bool is_worthwhile = !only_if_due;
    list_each (parent, &parents)
        is_worthwhile = is_worthwhile || has_several_children(*parent);
    if (!is_worthwhile)
        return true;

    bool ok = true;
    struct strings candidates = {0};
    list_each (parent, &parents)
        ok &= list_candidates(arena, *parent, only_if_due ? instance->policy->orphan_threshold : 0, &candidates, error);
    if (only_if_due && !(candidates.count && task_is_due(arena, &instance->policy->caller, "cgroup-reaper",
                                                         instance->policy->reaper_interval)))
        return ok;

    struct strings runs = {0};
    list_each (folder, &candidates) {
        auto_close int fd = open(*folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        /* A cgroup without files has been removed, and a live run may have taken its name. */
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || faccessat(fd, "cgroup.procs", F_OK, 0) != 0)
            continue;
        /* EBUSY: its processes are still ending. */
        if (rmdir(*folder) == 0)
            strings_add_once(arena, &runs, path_name(*folder));
        else if (errno != EBUSY && errno != ENOENT)
            ok = fail_errno(error, "cannot remove %s", *folder);
    }
    *removed += runs.count;
    return arena_check(arena, error) && ok;
}
