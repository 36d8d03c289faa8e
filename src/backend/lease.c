#include "backend/lease.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>

#define SUFFIX ".lease"
#define LOCK_TRIES 500
#define LOCK_PAUSE_MILLISECONDS 2

const char *leases_folder(struct arena *arena, const struct caller *caller, cordon_error **error)
{
    return place_make_state(arena, caller, "runs", error);
}

/* A collector may come between making the file and locking it, and remove it. Then it is made again. */
static int create_locked(const char *path)
{
    for (unsigned i = 0; i < LOCK_TRIES; i++) {
        auto_close int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (fd < 0)
            return -1;
        bool is_locked = flock(fd, LOCK_EX | LOCK_NB) == 0;
        if (!is_locked && errno != EWOULDBLOCK)
            return -1;
        struct stat status;
        if (is_locked && fstat(fd, &status) == 0 && status.st_nlink > 0)
            return take_fd(&fd);
        poll(NULL, 0, LOCK_PAUSE_MILLISECONDS);
    }
    errno = EBUSY;
    return -1;
}

bool lease_take(struct lease *lease, struct arena *arena, const struct caller *caller, const char *id,
                cordon_error **error)
{
    const char *leases = leases_folder(arena, caller, error);
    if (!leases)
        return false;
    lease->folder = path_join(arena, leases, id);
    lease->file = arena_format(arena, "%s" SUFFIX, lease->folder);
    if (!arena_check(arena, error))
        return false;

    lease->fd = create_locked(lease->file);
    if (lease->fd >= 0 && mkdir(lease->folder, 0700) == 0 && chmod(lease->folder, 0700) == 0)
        return true;
    error_set_errno(error, "cannot make the run's folder %s", lease->folder);
    error_hint(error, "set XDG_STATE_HOME to a folder that you can write");
    lease_release(lease);
    return false;
}

void lease_release(struct lease *lease)
{
    /* If the folder cannot be removed, its lease file stays, so that a collector tries again. */
    if (lease->fd >= 0 && tree_remove(AT_FDCWD, lease->folder))
        unlink(lease->file);
    close_fd(&lease->fd);
}

enum lease_state lease_inspect(const char *leases, const char *id)
{
    char path[PATH_MAX];
    if (strchr(id, '/') || !text_format(path, sizeof path, "%s/%s" SUFFIX, leases, id))
        return LEASE_LIVE;
    auto_close int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? LEASE_ABSENT : LEASE_LIVE;
    return flock(fd, LOCK_SH | LOCK_NB) == 0 ? LEASE_DEAD : LEASE_LIVE;
}

/* A time in the future means that the clock was set back, and must not put anything off until then. */
static bool is_older_than(const struct stat *status, int64_t age)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t seconds = now.tv_sec - status->st_mtim.tv_sec;
    if (seconds < -1 || seconds >= INT64_MAX / SECOND - 1)
        return true;
    return age == 0 || seconds * SECOND + now.tv_nsec - status->st_mtim.tv_nsec >= age;
}

bool leases_collect(struct arena *arena, const char *leases, int64_t minimum_age, struct strings *removed,
                    cordon_error **error)
{
    auto_dir DIR *dir = opendir(leases);
    if (!dir)
        return fail_errno(error, "cannot list %s", leases);
    bool ok = true;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (entry->d_name[0] == '.' || !text_ends_with(entry->d_name, SUFFIX))
            continue;
        auto_close int fd = openat(dirfd(dir), entry->d_name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || fstat(fd, &status) != 0 || status.st_nlink == 0 ||
            !is_older_than(&status, minimum_age))
            continue;
        const char *id = arena_copy_bytes(arena, entry->d_name, strlen(entry->d_name) - strlen(SUFFIX));
        if (!arena_check(arena, error))
            return false;
        if (tree_remove(dirfd(dir), id) && unlinkat(dirfd(dir), entry->d_name, 0) == 0)
            strings_add_once(arena, removed, id);
        else
            ok = fail_errno(error, "cannot remove %s/%s", leases, id);
    }
    return ok;
}

bool task_is_due(struct arena *arena, const struct caller *caller, const char *name, int64_t interval)
{
    const char *folder = place_make_state(arena, caller, "chores", NULL);
    if (!folder)
        return false;
    const char *path = path_join(arena, folder, name);
    struct stat status;
    if (stat(path, &status) == 0 && !is_older_than(&status, interval))
        return false;
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    return fd >= 0 && futimens(fd, NULL) == 0;
}
