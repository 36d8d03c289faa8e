#include "init/reclaim.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

/* The sandbox's ids as the monitor sees them, and whom their files go to. */
struct claim {
    unsigned lowest;
    uid_t uid;
    gid_t gid;
    time_t since;
};

/* A folder on the way down. */
struct level {
    struct level *above;
    struct stat status;
    struct arena arena;
    struct strings folders; /* those in it that are still to be visited */
};

static bool is_claimed(const struct claim *claim, const struct stat *status, unsigned id)
{
    return status->st_ctime >= claim->since && id - claim->lowest < ID_MAP_COUNT - (claim->lowest == 1);
}

/* Looks again through a descriptor, because the host may have replaced the file. */
static void give_back(const struct claim *claim, int folder, const char *name)
{
    auto_close int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 &&
        fchownat(fd, "", is_claimed(claim, &status, status.st_uid) ? claim->uid : (uid_t)-1,
                 is_claimed(claim, &status, status.st_gid) ? claim->gid : (gid_t)-1, AT_EMPTY_PATH) != 0)
        errno = 0;
}

static struct level *visit(const struct claim *claim, int folder, struct level *above)
{
    struct level *level = calloc(1, sizeof *level);
    if (!level)
        return NULL;
    level->above = above;
    auto_dir DIR *entries = fstat(folder, &level->status) == 0 ? folder_open(folder, ".") : NULL;
    for (const struct dirent *entry; entries && (entry = folder_next(entries));) {
        struct stat status;
        if (fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (is_claimed(claim, &status, status.st_uid) || is_claimed(claim, &status, status.st_gid))
            give_back(claim, folder, entry->d_name);
        if (S_ISDIR(status.st_mode))
            strings_add(&level->arena, &level->folders, entry->d_name);
    }
    return level;
}

/* It holds one descriptor and climbs by "..", so any depth will do. It stops if a folder was moved meanwhile. */
static void walk(const struct claim *claim, int top)
{
    auto_close int folder = openat(top, ".", OPEN_FOLDER);
    for (struct level *level = folder < 0 ? NULL : visit(claim, folder, NULL); level;) {
        bool goes_down = folder >= 0 && level->folders.count > 0;
        auto_close int next =
            openat(folder, goes_down ? level->folders.items[--level->folders.count] : "..", OPEN_FOLDER);
        if (goes_down) {
            struct level *below = next < 0 ? NULL : visit(claim, next, level);
            if (!below)
                continue;
            level = below;
        } else {
            struct level *done = level;
            level = done->above;
            arena_free(&done->arena);
            free(done);
            struct stat status;
            if (!level || fstat(next, &status) != 0 || status.st_ino != level->status.st_ino ||
                status.st_dev != level->status.st_dev)
                close_fd(&next);
        }
        close_fd(&folder);
        folder = take_fd(&next);
    }
}

void reclaim_files(const struct walls *walls, time_t since)
{
    list_each (path, &walls->image.shared) {
        auto_close int top = open(*path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        struct stat status;
        if (top < 0 || fstat(top, &status) != 0)
            continue;
        /* An ordinary user's monitor is in the user namespace, where that user is 0. */
        walk(walls->by_root ? &(struct claim){STAND_IN_FOR_ROOT, status.st_uid, status.st_gid, since}
                            : &(struct claim){.lowest = 1, .since = since},
             top);
    }
}
