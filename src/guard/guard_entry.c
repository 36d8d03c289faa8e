/* The command can change these folders while the guard works, so everything goes through descriptors. */
#include "guard/guard_entry.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <stdio.h>
#include <sys/inotify.h>

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_ATTRIB)
#define CONTENT_EVENTS (IN_MODIFY | IN_CLOSE_WRITE)
#define RESTORE_LIMIT ((size_t)16 << 20)
#define FD_PATH_SIZE 32

static const char *fd_path(char out[FD_PATH_SIZE], int fd)
{
    text_format(out, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
    return out;
}

/* The command has the caller's uid, so it can take the caller's own rights to a folder away. */
static bool regain_rights(int folder)
{
    int cause = errno;
    char path[FD_PATH_SIZE];
    struct stat status;
    if (cause == EACCES && fstat(folder, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU &&
        chmod(fd_path(path, folder), (status.st_mode & ALLPERMS) | S_IRWXU) == 0)
        return true;
    errno = cause;
    return false;
}

static bool look_into(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting)
{
    if (watcher) {
        char path[FD_PATH_SIZE];
        bool holds_path = !sighting->rest[0];
        bool holds_mount = holds_path && entry->watch->kind == WATCH_MOUNT && entry->watch->writable;
        uint32_t events = NAME_EVENTS | (holds_mount ? CONTENT_EVENTS : 0);
        int number = watcher_add(watcher, fd_path(path, sighting->folder), events);
        if (number < 0)
            return false;
        if (holds_path)
            entry->folder_watch = number;
    }
    sighting->exists = fstatat(sighting->folder, sighting->name, &sighting->status, AT_SYMLINK_NOFOLLOW) == 0;
    return sighting->exists || errno == ENOENT;
}

bool entry_look(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting)
{
    const struct watch *watch = entry->watch;
    sighting->exists = false;
    sighting->rest = path_below(watch->path, watch->root);
    sighting->folder = open(watch->root, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    while (sighting->folder >= 0) {
        size_t length = strcspn(sighting->rest, "/");
        text_format(sighting->name, sizeof sighting->name, "%.*s", (int)length, sighting->rest);
        sighting->rest += length + (sighting->rest[length] == '/');
        if (!look_into(entry, watcher, sighting) &&
            !(watch->writable && regain_rights(sighting->folder) && look_into(entry, watcher, sighting)))
            return false;
        if (!sighting->exists || !sighting->rest[0] || !S_ISDIR(sighting->status.st_mode))
            return true;

        auto_close int above = sighting->folder;
        sighting->exists = false;
        sighting->folder = openat(above, sighting->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    /* A folder went away in the middle of the walk, and the event for that brings the guard back. */
    return errno == ENOENT || errno == ENOTDIR;
}

void sighting_free(struct sighting *sighting)
{
    close_fd(&sighting->folder);
}

/* Renames, and never removes: the file may be the user's own. */
static bool set_aside(struct guard_entry *entry, const struct sighting *sighting, const struct log *log,
                      const char *why)
{
    char digits[9];
    char name[NAME_MAX + 1];
    if (!text_random(digits, sizeof digits))
        return false;
    text_format(name, sizeof name, "%.200s.blocked-%s", sighting->name, digits);
    if (renameat(sighting->folder, sighting->name, sighting->folder, name) != 0 &&
        !(regain_rights(sighting->folder) && renameat(sighting->folder, sighting->name, sighting->folder, name) == 0))
        return errno == ENOENT;

    entry->set_aside++;
    const char *path = entry->watch->path;
    int length = (int)(sighting->rest - path) - (sighting->rest[0] ? 1 : 0);
    log_warning(log, "%.*s %s, so it was moved aside as %s", length, path, why, name);
    return true;
}

static bool link_is_intact(const struct guard_entry *entry, const struct sighting *sighting)
{
    char content[PATH_MAX];
    ssize_t length = readlinkat(sighting->folder, sighting->name, content, sizeof content);
    return length == (ssize_t)strlen(entry->watch->content) && !memcmp(content, entry->watch->content, (size_t)length);
}

bool entry_correct(struct guard_entry *entry, const struct sighting *sighting, const struct log *log)
{
    /* A link where a folder should be could lead to anything; a plain file there leads nowhere. */
    if (sighting->rest[0] || sighting->folder < 0)
        return !sighting->exists || !S_ISLNK(sighting->status.st_mode) ||
               set_aside(entry, sighting, log, "appeared as a link on the way to a protected path");
    if (entry->watch->kind == WATCH_ABSENT)
        return !sighting->exists || set_aside(entry, sighting, log, "is protected but appeared during the run");

    if (sighting->exists && link_is_intact(entry, sighting))
        return true;
    if (sighting->exists && !set_aside(entry, sighting, log, "is a protected link but was replaced"))
        return false;
    const char *content = entry->watch->content;
    return symlinkat(content, sighting->folder, sighting->name) == 0 || errno == EEXIST ||
           (regain_rights(sighting->folder) && symlinkat(content, sighting->folder, sighting->name) == 0);
}

/* The host's save is one rename. Any later event on the name, or any change to the inode, may be the command's. */
static bool is_untouched(const struct guard_entry *entry, const struct stat *now)
{
    const struct stat *first = &entry->replacement;
    return entry->changes == 1 && S_ISREG(now->st_mode) && now->st_nlink == 1 && now->st_ino == first->st_ino &&
           now->st_size == first->st_size && now->st_ctim.tv_sec == first->st_ctim.tv_sec &&
           now->st_ctim.tv_nsec == first->st_ctim.tv_nsec;
}

static bool restore(const struct guard_entry *entry, const struct sighting *sighting, const struct log *log)
{
    char path[FD_PATH_SIZE];
    auto_buffer struct buffer content = BUFFER_UP_TO(RESTORE_LIMIT);
    if (!file_read(AT_FDCWD, fd_path(path, entry->original), &content) ||
        !file_create(sighting->folder, sighting->name, buffer_text(&content), content.length,
                     entry->identity.st_mode & ACCESSPERMS))
        return false;
    log_warning(log, "%s was put back as it was before the run", entry->watch->path);
    const struct stat *owner = &entry->identity;
    return geteuid() != 0 ||
           fchownat(sighting->folder, sighting->name, owner->st_uid, owner->st_gid, AT_SYMLINK_NOFOLLOW) == 0;
}

bool entry_settle(struct guard_entry *entry, const struct sighting *sighting, const struct log *log)
{
    if (!entry->watch->writable)
        return true;
    if (sighting->rest[0] || sighting->folder < 0)
        return entry_correct(entry, sighting, log);
    if (sighting->exists ? is_untouched(entry, &sighting->status) : entry->changes <= 1)
        return true;
    if (sighting->exists && !set_aside(entry, sighting, log, "may have been written by the command while unprotected"))
        return false;
    return !S_ISREG(entry->identity.st_mode) || restore(entry, sighting, log);
}
