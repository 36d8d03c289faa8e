#include "keeper/launchers.h"

#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/scope.h"

#include <sys/file.h>
#include <sys/stat.h>

/* It stays empty until it is locked. A script that is open for writing cannot be run, so the lock is a reader's. */
int launcher_create(const char *path, const char *script)
{
    auto_close int lock = file_create(AT_FDCWD, path, "", 0, 0700) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    return lock >= 0 && flock(lock, LOCK_SH) == 0 && file_write_text(AT_FDCWD, path, script) ? take_fd(&lock) : -1;
}

static bool is_abandoned(int folder, const char *name)
{
    auto_close int launcher = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    return launcher >= 0 && fstat(launcher, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
           flock(launcher, LOCK_EX | LOCK_NB) == 0;
}

void launchers_collect(size_t *removed)
{
    auto_arena struct arena arena = {0};
    const struct caller process = caller_capture(&arena, NULL);
    const char *state = place_state(&arena, &process);
    auto_dir DIR *dir = state ? opendir(path_join(&arena, state, LAUNCHERS_FOLDER)) : NULL;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        const char *shared = arena_format(&arena, SHARED_START "%s", entry->d_name);
        if (arena.failed || !is_abandoned(dirfd(dir), entry->d_name))
            continue;
        /* If /tmp has been emptied since, the name may be another user's now. */
        struct stat status;
        bool is_ours = lstat(shared, &status) == 0 && status.st_uid == geteuid();
        if ((!is_ours || tree_remove(AT_FDCWD, shared)) && unlinkat(dirfd(dir), entry->d_name, 0) == 0)
            ++*removed;
    }
}
