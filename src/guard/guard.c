/*
 * Events only say where to look: every decision rests on a fresh look at the disk, so one that is lost or repeated
 * does no harm. The exception is the count of changes to a replaced file, where a lost event counts against it.
 */
#include "guard/guard.h"

#include "base/path.h"
#include "base/text.h"
#include "guard/guard_entry.h"

#include <fcntl.h>
#include <sys/inotify.h>

/* A command that plants a file again and again is stopped, since each copy exists for a moment. */
#define SET_ASIDE_LIMIT 8
/* Reads in one call, so that a flood of events cannot starve the manager; and enough to empty the kernel's queue. */
#define SERVE_READ_LIMIT 16
#define CLOSE_READ_LIMIT 4096

struct guard {
    struct watcher watcher;
    const struct log *log;
    bool must_look;
    size_t count;
    struct guard_entry entries[];
};

static bool is_on_the_way(const struct watch *watch, const char *name)
{
    size_t length = strlen(name);
    for (const char *rest = path_below(watch->path, watch->root); *rest; rest += strspn(rest, "/")) {
        if (strcspn(rest, "/") == length && memcmp(rest, name, length) == 0)
            return true;
        rest += strcspn(rest, "/");
    }
    return false;
}

static void note_event(struct guard *guard, struct guard_entry *entry, const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW) {
        entry->changes += 2;
        guard->must_look = true;
    }
    if (!event->len)
        return;
    /* A write through a hard link is reported under that link's name, so any new name makes a replacement suspect. */
    if (entry->changes && event->wd == entry->folder_watch && (event->mask & (IN_CREATE | IN_ISDIR)) == IN_CREATE)
        entry->changes++;
    guard->must_look |= is_on_the_way(entry->watch, event->name);
    const char *suffix =
        event->wd == entry->folder_watch ? text_after(event->name, path_name(entry->watch->path)) : NULL;
    if (!suffix)
        return;
    /* git writes a config to its lock file, and removes that when the rename fails. */
    if (entry->watch->opt_in && text_equal(suffix, ".lock") && (event->mask & IN_DELETE) && !entry->saw_refused_write) {
        entry->saw_refused_write = true;
        log_notice(guard->log,
                   "git could not change %s, which is read-only because the host's git runs what it says; "
                   "--write %s allows that",
                   entry->watch->path, entry->watch->opt_in);
    }
    /* While the mount stands, only the host can write the file. */
    if (!suffix[0] && (entry->changes || (event->mask & (IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO))))
        entry->changes++;
}

static void read_events(struct guard *guard, unsigned read_limit)
{
    _Alignas(struct inotify_event) char bytes[16384];
    ssize_t length;
    for (unsigned reads = 0; reads < read_limit && (length = watcher_read(&guard->watcher, bytes, sizeof bytes)) > 0; reads++) {
        for (const char *at = bytes; at < bytes + length;) {
            const struct inotify_event *event = (const void *)at;
            for (size_t i = 0; i < guard->count; i++)
                note_event(guard, &guard->entries[i], event);
            at += sizeof *event + event->len;
        }
    }
}

static bool is_original(const struct guard_entry *entry, const struct sighting *sighting)
{
    return sighting->exists && !sighting->rest[0] && sighting->status.st_dev == entry->identity.st_dev &&
           sighting->status.st_ino == entry->identity.st_ino;
}

static bool check(struct guard *guard, struct guard_entry *entry, cordon_error **error)
{
    const char *path = entry->watch->path;
    auto_sighting struct sighting sighting = {.folder = -1};
    if (!entry_look(entry, &guard->watcher, &sighting))
        return fail_errno(error, "cannot watch the protected path %s", path);
    if (entry->watch->kind != WATCH_MOUNT) {
        if (!entry_correct(entry, &sighting, guard->log))
            return fail_errno(error, "cannot move the protected path %s aside", path);
        return entry->set_aside < SET_ASIDE_LIMIT ||
               fail_with_hint(error, ERROR_DENIED, "look at the files that were moved aside before you trust them",
                              "the command was stopped because it kept creating the protected path %s", path);
    }
    if (!entry->is_lost && is_original(entry, &sighting))
        return true;
    if (!entry->is_lost)
        entry->replacement = sighting.status;
    entry->is_lost = true;
    return fail_with_hint(error, ERROR_DENIED, "run the command again, and leave that path alone while it runs",
                          "the command was stopped because the host replaced %s, which ends its protection", path);
}

static bool check_all(struct guard *guard, cordon_error **error)
{
    bool holds = true;
    guard->must_look = false;
    for (size_t i = 0; i < guard->count; i++)
        holds &= check(guard, &guard->entries[i], error);
    return holds;
}

static void guard_free(struct guard *guard)
{
    for (size_t i = 0; i < guard->count; i++)
        close_fd(&guard->entries[i].original);
    watcher_close(&guard->watcher);
    free(guard);
}

static bool begin(struct guard *guard, const struct watch *watch, cordon_error **error)
{
    struct guard_entry *entry = &guard->entries[guard->count++];
    *entry = (struct guard_entry){watch, .original = -1, .folder_watch = -1};
    auto_sighting struct sighting sighting = {.folder = -1};
    if (!entry_look(entry, &guard->watcher, &sighting)) {
        bool is_full = errno == ENOSPC;
        error_set_errno(error, "cannot watch the protected path %s", watch->path);
        if (is_full)
            error_hint(error, "raise the sysctl fs.inotify.max_user_watches");
        return false;
    }
    if (watch->kind != WATCH_MOUNT)
        return check(guard, entry, error);
    entry->original = open(watch->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return (entry->original >= 0 && fstat(entry->original, &entry->identity) == 0) ||
           fail_errno(error, "cannot watch the protected path %s", watch->path);
}

bool guard_open(struct guard **guard, const struct plan *plan, const struct log *log, bool is_shared, cordon_error **error)
{
    *guard = NULL;
    if (!plan->watches.count)
        return true;
    struct guard *made = calloc(1, sizeof *made + plan->watches.count * sizeof made->entries[0]);
    if (!made)
        return fail_no_memory(error);
    made->log = log;
    bool began = watcher_open(&made->watcher, is_shared);
    if (!began) {
        error_set_errno(error, "cannot watch the protected paths");
        error_hint(error, "raise the sysctl fs.inotify.max_user_instances, or ulimit -n");
    }
    list_each (watch, &plan->watches)
        began = began && begin(made, watch, error);
    if (began)
        *guard = made;
    else
        guard_free(made);
    return began;
}

int guard_fd(const struct guard *guard)
{
    return guard ? guard->watcher.fd : -1;
}

bool guard_serve(struct guard *guard, cordon_error **error)
{
    if (!guard)
        return true;
    read_events(guard, SERVE_READ_LIMIT);
    return !guard->must_look || check_all(guard, error);
}

static bool settle(struct guard *guard, struct guard_entry *entry)
{
    auto_sighting struct sighting sighting = {.folder = -1};
    if (!entry_look(entry, NULL, &sighting))
        return false;
    if (entry->watch->kind != WATCH_MOUNT)
        return entry_correct(entry, &sighting, guard->log);
    if (is_original(entry, &sighting))
        return true;
    if (!entry->is_lost) {
        entry->replacement = sighting.status;
        log_warning(guard->log, "the host replaced %s as the run ended, which left it unprotected", entry->watch->path);
    }
    return entry_settle(entry, &sighting, guard->log);
}

void guard_close(struct guard *guard)
{
    if (!guard)
        return;
    read_events(guard, CLOSE_READ_LIMIT);
    for (size_t i = 0; i < guard->count; i++)
        if (!settle(guard, &guard->entries[i]))
            log_warning(guard->log,
                        "cannot undo what the command may have done to %s: %s; look at it before you use it",
                        guard->entries[i].watch->path, text_of_errno(errno));
    guard_free(guard);
}
