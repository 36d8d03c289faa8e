#include "storage/held_folder.h"

#include "base/fd.h"
#include "base/file.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define LOCK_TRIES 100
#define LOCK_PAUSE_MILLISECONDS 2

/* Whoever removes the folder renames it as soon as they have the lock. The folder is then made again. */
int folder_hold(const char *path)
{
    for (unsigned i = 0; i < LOCK_TRIES; i++) {
        auto_close int fd = open(path, OPEN_FOLDER);
        if (fd < 0 && errno == ENOENT && folder_make(AT_FDCWD, path, 0700))
            continue;
        if (fd < 0)
            return -1;
        bool is_locked = flock(fd, LOCK_SH | LOCK_NB) == 0;
        if (!is_locked && errno != EWOULDBLOCK)
            return -1;
        if (is_locked && fd_is_at(fd, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW))
            return take_fd(&fd);
        poll(NULL, 0, LOCK_PAUSE_MILLISECONDS);
    }
    errno = EBUSY;
    return -1;
}

/* The path is the text of a link, which is created atomically even when several runs start at once. */
bool folder_claim(int folder, const char *name, const char *path)
{
    char owner[PATH_MAX];
    ssize_t length = readlinkat(folder, name, owner, sizeof owner);
    if (length < 0 && errno == ENOENT && (symlinkat(path, folder, name) == 0 || errno == EEXIST))
        length = readlinkat(folder, name, owner, sizeof owner);
    if (length < 0)
        return false;
    errno = EEXIST;
    return (size_t)length == strlen(path) && memcmp(owner, path, (size_t)length) == 0;
}
