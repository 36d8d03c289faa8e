/* The command can change these folders while the guard works, so everything goes through descriptors. */
#include "guard/guard_entry.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/text.h"

#include <stdio.h>
#include <sys/inotify.h>

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_ATTRIB)
#define CONTENT_EVENTS (IN_MODIFY | IN_CLOSE_WRITE)
#define DIGEST_FILE_LIMIT 20000
#define DIGEST_DEPTH_LIMIT 32
#define FD_PATH_SIZE 32

static const char *fd_path(char out[FD_PATH_SIZE], int fd)
{
    text_format(out, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
    return out;
}

/* The command has the caller's uid, so it can take the caller's own rights to a folder away. */
bool folder_regain_rights(int folder)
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

static bool look_into(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting, bool is_worktrees)
{
    if (watcher) {
        char path[FD_PATH_SIZE];
        bool holds_path = !sighting->rest[0];
        bool holds_mount = holds_path && entry->state == ENTRY_FOLLOWED && entry->watch.writable;
        uint32_t events = NAME_EVENTS | (holds_mount ? CONTENT_EVENTS : 0);
        int number = watcher_add(watcher, fd_path(path, sighting->folder), events);
        if (number < 0)
            return false;
        if (holds_path)
            entry->folder_watch = number;
        if (is_worktrees)
            entry->worktrees_watch = number;
    }
    sighting->exists = fstatat(sighting->folder, sighting->name, &sighting->status, AT_SYMLINK_NOFOLLOW) == 0;
    return sighting->exists || errno == ENOENT;
}

bool entry_look(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting)
{
    const struct watch *watch = &entry->watch;
    sighting->exists = false;
    sighting->rest = path_below(watch->path, watch->root);
    sighting->folder = fcntl(entry->root, F_DUPFD_CLOEXEC, 0);
    sighting->name[0] = '\0';
    while (sighting->folder >= 0) {
        bool is_worktrees = watch->is_git && text_equal(sighting->name, "worktrees");
        size_t length = strcspn(sighting->rest, "/");
        text_format(sighting->name, sizeof sighting->name, "%.*s", (int)length, sighting->rest);
        sighting->rest += length + (sighting->rest[length] == '/');
        if (!look_into(entry, watcher, sighting, is_worktrees) &&
            !(watch->writable && folder_regain_rights(sighting->folder) &&
              look_into(entry, watcher, sighting, is_worktrees)))
            return false;
        if (!sighting->exists || !sighting->rest[0] || S_ISLNK(sighting->status.st_mode))
            return true;

        /* A link where a folder should be could lead to anything; a plain file there leads nowhere. */
        auto_close int above = sighting->folder;
        sighting->exists = false;
        sighting->folder = openat(above, sighting->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    /* A folder on the way is missing, and the event for its return brings the guard back. */
    return errno == ENOENT || errno == ENOTDIR;
}

void sighting_free(struct sighting *sighting)
{
    close_fd(&sighting->folder);
}

bool sighting_holds(const struct sighting *sighting, const char *name)
{
    auto_close int folder = openat(sighting->folder, sighting->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    return folder >= 0 && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool sighting_name_aside(const struct sighting *sighting, char name[NAME_MAX + 1])
{
    char digits[9];
    return text_random(digits, sizeof digits) &&
           text_format(name, NAME_MAX + 1, "%.200s.blocked-%s", sighting->name, digits);
}

/* Renames, and never removes: the file may be the user's own. */
bool entry_set_aside(struct guard_entry *entry, const struct sighting *sighting, const struct log *log, const char *why)
{
    char name[NAME_MAX + 1];
    if (!sighting_name_aside(sighting, name))
        return false;
    if (renameat(sighting->folder, sighting->name, sighting->folder, name) != 0 &&
        !(folder_regain_rights(sighting->folder) &&
          renameat(sighting->folder, sighting->name, sighting->folder, name) == 0))
        return errno == ENOENT;

    entry->set_aside++;
    const char *path = entry->watch.path;
    int length = (int)(sighting->rest - path) - (sighting->rest[0] ? 1 : 0);
    log_warning(log, "%.*s %s, so it was moved aside as %s", length, path, why, name);
    return true;
}

static bool link_is_intact(const struct guard_entry *entry, const struct sighting *sighting)
{
    char content[PATH_MAX];
    ssize_t length = readlinkat(sighting->folder, sighting->name, content, sizeof content);
    return length == (ssize_t)strlen(entry->watch.content) && !memcmp(content, entry->watch.content, (size_t)length);
}

bool entry_correct(struct guard_entry *entry, const struct sighting *sighting, const struct log *log)
{
    if (sighting->rest[0] || sighting->folder < 0)
        return !sighting->exists ||
               entry_set_aside(entry, sighting, log, "appeared as a link on the way to a protected path");
    if (entry->watch.kind == WATCH_ABSENT)
        return !sighting->exists || entry_set_aside(entry, sighting, log, "is protected but appeared during the run");

    if (sighting->exists && link_is_intact(entry, sighting))
        return true;
    if (sighting->exists && !entry_set_aside(entry, sighting, log, "is a protected link but was replaced"))
        return false;
    const char *content = entry->watch.content;
    return symlinkat(content, sighting->folder, sighting->name) == 0 || errno == EEXIST ||
           (folder_regain_rights(sighting->folder) && symlinkat(content, sighting->folder, sighting->name) == 0);
}

bool entry_is_intact(const struct guard_entry *entry, const struct sighting *sighting)
{
    if (entry->watch.kind == WATCH_ABSENT || sighting->rest[0] || sighting->folder < 0)
        return !sighting->exists;
    return sighting->exists && link_is_intact(entry, sighting);
}

bool entry_is_replaced(const struct guard_entry *entry, const struct sighting *sighting)
{
    if (!sighting->exists || entry->held < 0)
        return sighting->exists || entry->held >= 0;
    return sighting->status.st_dev != entry->identity.st_dev || sighting->status.st_ino != entry->identity.st_ino;
}

void entry_hold(struct guard_entry *entry, struct sighting *sighting)
{
    close_fd(&entry->held);
    if (!sighting->exists)
        return;
    entry->held = openat(sighting->folder, sighting->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (entry->held >= 0 && fstat(entry->held, &sighting->status) == 0)
        entry->identity = sighting->status;
}

/* No command can set a ctime back. A folder too large to read counts as changed every time. */
static uint64_t digest(int above, const char *name, unsigned depth, size_t *budget)
{
    struct stat status;
    if (fstatat(above, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return 0;
    char facts[96];
    text_format(facts, sizeof facts, "%ju %jd %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    uint64_t sum = hash_add(HASH_START, facts, strlen(facts));
    auto_dir DIR *dir = S_ISDIR(status.st_mode) ? folder_open(above, name) : NULL;
    for (const struct dirent *child; dir && (child = readdir(dir));) {
        if (*budget == 0 || depth == DIGEST_DEPTH_LIMIT)
            return (uint64_t)clock_now();
        --*budget;
        if (!text_equal(child->d_name, ".") && !text_equal(child->d_name, ".."))
            sum += digest(dirfd(dir), child->d_name, depth + 1, budget);
    }
    return sum;
}

uint64_t entry_digest(const struct sighting *sighting)
{
    size_t budget = DIGEST_FILE_LIMIT;
    return sighting->exists ? digest(sighting->folder, sighting->name, 0, &budget) : 0;
}

void entry_free(struct guard_entry *entry)
{
    close_fd(&entry->held);
    buffer_free(&entry->trusted);
    buffer_free(&entry->seen);
}
