#include "storage/cache.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/held_folder.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FOLDER "caches"

/* An earlier command may have changed the folder's mode, but cannot have replaced it: it was a mount point. */
static bool prepare_data(int entry, uid_t uid, gid_t gid)
{
    struct stat status;
    if (!folder_make(entry, "data", 0700) || fstatat(entry, "data", &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = ENOTDIR;
    return S_ISDIR(status.st_mode) &&
           ((status.st_mode & S_IRWXU) == S_IRWXU || fchmodat(entry, "data", 0700, 0) == 0) &&
           (geteuid() != 0 || (status.st_uid == uid && status.st_gid == gid) ||
            fchownat(entry, "data", uid, gid, AT_SYMLINK_NOFOLLOW) == 0);
}

/* Makes it for the command's user if it is missing. */
static int open_subfolder(int parent, const char *name, uid_t uid, gid_t gid)
{
    bool is_new = mkdirat(parent, name, 0755) == 0;
    auto_close int fd = openat(parent, name, OPEN_FOLDER);
    return fd >= 0 && is_new && geteuid() == 0 && fchown(fd, uid, gid) != 0 ? -1 : take_fd(&fd);
}

/* cargo reaches these through links, so it cannot make them. Commands write here, so no link is followed. */
static void prepare_cargo(int entry, uid_t uid, gid_t gid)
{
    static const char *const folders[] = {"registry", "git"};
    auto_close int data = openat(entry, "data", OPEN_FOLDER);
    auto_close int cargo = open_subfolder(data, "cargo", uid, gid);
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        int folder = open_subfolder(cargo, folders[i], uid, gid);
        close_fd(&folder);
    }
}

void cache_hold(struct cache *cache, struct arena *arena, const struct policy *policy, struct facts *facts,
                const struct log *log)
{
    if (policy->no_cache || policy->access != WORKSPACE_READ_WRITE || !facts->features.is_isolated ||
        facts->features.is_remote)
        return;
    auto_error cordon_error *error = NULL;
    const char *folder = place_make_state(arena, &policy->caller, FOLDER, &error);
    if (folder) {
        uid_t uid = geteuid() == 0 ? facts->identity.uid : geteuid();
        /* A workspace's name can be chosen so that its hash collides, so the whole path is checked. */
        const char *path = arena_format(arena, "%s/v1-%s-%u", folder, fingerprint(arena, policy->workspace), uid);
        auto_close int entry = folder_hold(path);
        if (entry >= 0 && folder_claim(entry, "workspace", policy->workspace) &&
            prepare_data(entry, uid, facts->identity.gid)) {
            if (facts->toolchains.cargo_home.name)
                prepare_cargo(entry, uid, facts->identity.gid);
            *cache = (struct cache){true, take_fd(&entry)};
            facts->cache = path_join(arena, path, "data");
            return;
        }
        error_set_errno(&error, "cannot use %s", path);
    }
    log_notice(log, "caches will not outlast this run: %s; set XDG_STATE_HOME, or pass --no-cache",
               cordon_error_message(error));
}

void cache_release(struct cache *cache)
{
    if (cache->is_held)
        close_fd(&cache->lock);
    cache->is_held = false;
}

/* Renamed first, so that no run waits for the removal or gets half a cache. */
static bool drop(int folder, const char *name)
{
    char dropped[] = "dropped-0123456789abcdef";
    size_t prefix = strlen("dropped-");
    return text_random(dropped + prefix, sizeof dropped - prefix) && renameat(folder, name, folder, dropped) == 0 &&
           tree_remove(folder, dropped);
}

static bool drop_all(struct arena *arena, size_t *dropped, size_t *in_use, cordon_error **error)
{
    const struct caller process = caller_capture(arena, NULL);
    const char *state = place_state(arena, &process);
    const char *path = state ? path_join(arena, state, FOLDER) : NULL;
    if (!arena_check(arena, error))
        return false;
    auto_dir DIR *dir = path ? opendir(path) : NULL;
    if (!dir)
        return !path || errno == ENOENT || fail_errno(error, "cannot list %s", path);
    struct strings names = {0};
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] != '.')
            strings_add(arena, &names, entry->d_name);
    if (!arena_check(arena, error))
        return false;

    bool ok = true;
    list_each (name, &names) {
        auto_close int fd = openat(dirfd(dir), *name, OPEN_FOLDER);
        bool is_locked = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
        if (is_locked && !fd_is_at(fd, dirfd(dir), *name, AT_SYMLINK_NOFOLLOW))
            continue;
        if (is_locked && drop(dirfd(dir), *name))
            ++*dropped;
        else if (errno == EWOULDBLOCK)
            ++*in_use;
        else if (fd >= 0 || (errno != ENOENT && errno != ENOTDIR))
            ok = fail_errno(error, "cannot remove a cache in %s", path);
    }
    return ok;
}

bool cordon_gc_caches(size_t *dropped, size_t *in_use, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    size_t counts[2] = {0};
    bool ok = drop_all(&arena, &counts[0], &counts[1], error);
    if (dropped)
        *dropped = counts[0];
    if (in_use)
        *in_use = counts[1];
    return ok;
}
