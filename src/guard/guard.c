/*
 * Events only say when to look: every decision rests on a fresh look at the disk. A change is the host's if the
 * sandbox's activity is the same as before the previous look. So while anything may run, the guard also looks from
 * time to time, to keep that mark recent.
 */
#include "guard/guard.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "guard/config_review.h"
#include "guard/guard_state.h"

#include <fcntl.h>
#include <sys/inotify.h>

/* Reads in one call, so that a flood of events cannot starve the manager; and enough to empty the kernel's queue. */
#define SERVE_READ_LIMIT 16
#define CLOSE_READ_LIMIT 4096
#define ENTRY_LIMIT 16384
/* The time between samples doubles from the first, up to one limit while the sandbox runs and another while it sleeps.
 */
#define FIRST_INTERVAL (25 * MILLISECOND)
#define BUSY_INTERVAL (200 * MILLISECOND)
#define IDLE_INTERVAL (2 * SECOND)
/* The host has finished once it has left the protected paths alone for this long. It is given a second at most. */
#define QUIET_TIME (25 * MILLISECOND)
#define FINISH_TIMEOUT SECOND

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

/* git writes a config to its lock file, and removes that when the rename fails. */
static void note_lock_event(struct guard *guard, struct guard_entry *entry, uint32_t mask)
{
    if (mask & (IN_CREATE | IN_MOVED_TO | IN_DELETE | IN_MOVED_FROM))
        entry->is_locked = mask & (IN_CREATE | IN_MOVED_TO);
    if ((mask & IN_DELETE) && entry->lock_was_written && entry->watch.opt_in && !entry->has_told_refusal)
        guard->must_look = entry->has_refused_write = true;
    entry->lock_was_written = entry->is_locked && (entry->lock_was_written || (mask & IN_MODIFY));
}

static void note_event(struct guard *guard, struct guard_entry *entry, const struct inotify_event *event)
{
    guard->must_look |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (!event->len)
        return;
    bool is_new_folder = (event->mask & IN_CREATE) && (event->mask & IN_ISDIR);
    if (is_new_folder &&
        (event->wd == entry->worktrees_watch ||
         (entry->watch.is_config && event->wd == entry->folder_watch && text_equal(event->name, "worktrees"))))
        guard->must_look = guard->saw_new_worktree = true;
    guard->must_look |= is_on_the_way(&entry->watch, event->name);
    const char *suffix =
        event->wd == entry->folder_watch ? text_after(event->name, path_name(entry->watch.path)) : NULL;
    if (suffix && !suffix[0] && (event->mask & (IN_DELETE | IN_MOVED_TO)))
        entry->was_moved = true;
    if (suffix && entry->watch.is_config && text_equal(suffix, ".lock"))
        note_lock_event(guard, entry, event->mask);
}

static void read_events(struct guard *guard, unsigned read_limit)
{
    _Alignas(struct inotify_event) char bytes[16384];
    ssize_t length = 0;
    for (unsigned reads = 0; reads < read_limit && (length = watcher_read(&guard->watcher, bytes, sizeof bytes)) > 0;
         reads++) {
        for (const char *at = bytes; at < bytes + length;) {
            const struct inotify_event *event = (const void *)at;
            list_each (entry, &guard->entries)
                note_event(guard, entry, event);
            at += sizeof *event + event->len;
        }
    }
    /* A change that is still in the queue after the next mark is kept would pass for the host's. */
    guard->must_look |= length > 0;
}

static struct activity read_activity(struct guard *guard)
{
    return guard->is_closing ? (struct activity){0} : guard->setup.controls.read_activity(guard->setup.instance);
}

bool guard_suspects_command(struct guard *guard)
{
    if (guard->is_dormant)
        return false;
    guard->has_run = guard->has_run || !guard->mark || read_activity(guard).mark != guard->mark;
    return guard->has_run;
}

void guard_freeze(struct guard *guard)
{
    if (guard->is_frozen || guard->is_closing)
        return;
    guard->setup.controls.freeze(guard->setup.instance, true);
    guard->is_frozen = guard->has_run = true;
}

static int open_root(struct guard *guard, const char *path)
{
    list_each (root, &guard->roots)
        if (text_equal(root->path, path))
            return root->fd;
    auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        list_add(&guard->arena, &guard->roots, (struct guard_root){path, fd});
    return guard->arena.failed ? -1 : take_fd(&fd);
}

static struct guard_entry new_entry(struct guard *guard, const struct watch *watch)
{
    return (struct guard_entry){.watch = *watch,
                                .state = watch->kind == WATCH_MOUNT ? ENTRY_FOLLOWED : ENTRY_RESERVED,
                                .root = open_root(guard, watch->root),
                                .held = -1,
                                .folder_watch = -1,
                                .worktrees_watch = -1,
                                .trusted = BUFFER_UP_TO(GIT_FILE_LIMIT),
                                .seen = BUFFER_UP_TO(16 * GIT_FILE_LIMIT)};
}

static const char *copy_optional(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text) : NULL;
}

/* The entry holds no file yet, so the next look covers what is there. */
static void adopt(struct guard *guard, struct watch watch)
{
    struct guard_entry *known = NULL;
    list_each (entry, &guard->entries)
        if (text_equal(entry->watch.path, watch.path))
            known = entry;
    if (known && known->state != ENTRY_RELEASED)
        return;

    const char **texts[] = {&watch.path, &watch.root, &watch.content, &watch.opt_in, &watch.submodule};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = copy_optional(&guard->arena, *texts[i]);
    struct strings targets = {0};
    list_each (target, &watch.targets)
        strings_add(&guard->arena, &targets, *target);
    watch.targets = targets;
    if (known)
        *known = new_entry(guard, &watch);
    else
        list_add(&guard->arena, &guard->entries, new_entry(guard, &watch));
    guard->must_look = true;
}

/* Plans again, to learn of the worktrees, submodules, included files and hooks that the host has added. */
static bool replan(struct guard *guard, cordon_error **error)
{
    const struct guard_setup *setup = &guard->setup;
    guard->must_replan = false;
    if (!setup->facts->git.controls.count || setup->facts->stage.source)
        return true;
    auto_arena struct arena arena = {0};
    auto_error cordon_error *cause = NULL;
    struct facts facts = *setup->facts;
    struct plan plan;
    facts.git.controls = (struct git_controls){0};
    bool is_gathered = git_gather_controls(&arena, setup->plan->policy, &facts, &cause);
    /* The planner watches only what must not be replaced, but here a watch is also the way to get a mount. */
    list_each (control, &facts.git.controls)
        control->is_disposable = false;
    if (!is_gathered || !plan_make(&arena, setup->plan->policy, &facts, &plan, &cause)) {
        error_move(error, &cause);
        error_prefix(error, "the sandbox was stopped after the host changed the repository");
        return false;
    }
    list_each (watch, &plan.watches)
        if (watch->is_git)
            adopt(guard, *watch);
    return arena_check(&guard->arena, error) &&
           (guard->entries.count <= ENTRY_LIMIT ||
            fail_with_hint(error, ERROR_UNSUPPORTED, "start the sandbox again",
                           "the host has added more worktrees and submodules than the guard can watch"));
}

static bool fail_to_watch(const struct guard_entry *entry, cordon_error **error)
{
    const char *path = entry->watch.path;
    /* inotify gives ENOSPC for its own limit, which has nothing to do with the disk. */
    if (errno == ENOSPC)
        return fail_with_hint(error, ERROR_SYSTEM, "raise the sysctl fs.inotify.max_user_watches",
                              "cannot watch the protected path %s: too many folders are being watched", path);
    return fail_errno(error, "cannot watch the protected path %s", path);
}

static bool survey(struct guard *guard, struct guard_entry *entry, cordon_error **error)
{
    auto_sighting struct sighting sighting = {.folder = -1};
    entry->is_due = false;
    if (!entry_look(entry, guard->is_closing ? NULL : &guard->watcher, &sighting))
        return fail_to_watch(entry, error);
    if (entry->state == ENTRY_RELEASED && !sighting.exists)
        entry->state = ENTRY_RESERVED;
    if (entry->awaits_config && (entry->state != ENTRY_RELEASED || sighting_holds(&sighting, "config"))) {
        entry->awaits_config = false;
        guard->must_replan = true;
    }
    if (entry->state == ENTRY_RESERVED)
        entry->is_due = !entry_is_intact(entry, &sighting);
    if (entry->state != ENTRY_FOLLOWED)
        return true;
    entry->is_due = entry->was_moved || entry_is_replaced(entry, &sighting) ||
                    (entry->is_exposed && entry_digest(&sighting) != entry->digest);
    if (entry->is_due || !entry->watch.is_config || !entry->watch.writable || entry->watch.hides)
        return true;

    /* A write through a shared mapping may change no time stamp, so the content is compared. */
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (!config_read(&sighting, &content) ||
        (content.length == entry->seen.length &&
         !memcmp(buffer_text(&content), buffer_text(&entry->seen), content.length)))
        return true;
    entry->is_due = entry->is_exposed;
    if (!entry->is_exposed) {
        /* While the mount holds, only the host can write the file. */
        buffer_clear(&entry->seen);
        buffer_clear(&entry->trusted);
        buffer_append(&entry->seen, buffer_text(&content), content.length);
        buffer_append(&entry->trusted, buffer_text(&content), content.length);
        guard->must_replan = true;
    }
    return true;
}

static void tell_refusal(struct guard *guard, struct guard_entry *entry)
{
    if (entry->has_refused_write && guard_suspects_command(guard)) {
        entry->has_told_refusal = true;
        log_notice(guard->setup.log,
                   "git could not change %s, which is read-only because the host's git runs what it says; "
                   "--write %s allows that",
                   entry->watch.path, entry->watch.opt_in);
    }
    entry->has_refused_write = false;
}

/* Hidden paths are the most urgent. Configs come before reserved paths, since they say which submodules to expect. */
static int rank(const struct guard_entry *entry)
{
    return entry->watch.hides ? 0 : entry->state == ENTRY_FOLLOWED ? 1 : 2;
}

/* One failure does not keep the other paths from being put right. */
static bool look(struct guard *guard, cordon_error **error)
{
    bool holds = true;
    guard->must_look = false;
    list_each (entry, &guard->entries)
        holds &= survey(guard, entry, error);
    for (int pass = 0; pass <= 2; pass++) {
        list_each (entry, &guard->entries) {
            if (entry->is_due && rank(entry) == pass) {
                entry->is_due = false;
                holds &= guard_respond(guard, entry, error);
            }
        }
    }
    list_each (entry, &guard->entries)
        tell_refusal(guard, entry);
    /* A worktree that the command adds is its own. */
    guard->must_replan |= guard->saw_new_worktree && !guard_suspects_command(guard);
    guard->saw_new_worktree = false;
    return holds;
}

static bool await_news(struct guard *guard)
{
    int64_t deadline = deadline_in(QUIET_TIME);
    while (!guard->must_look && clock_now() < deadline && fd_wait(guard->watcher.fd, POLLIN, -1, deadline))
        read_events(guard, SERVE_READ_LIMIT);
    return guard->must_look;
}

/* One git command makes several changes, so a frozen sandbox stays so until the host has finished. */
static bool look_until_quiet(struct guard *guard, cordon_error **error)
{
    int64_t deadline = deadline_in(FINISH_TIMEOUT);
    for (;;) {
        if (!look(guard, error))
            return false;
        if (!guard->is_frozen && !guard->must_replan)
            return true;
        if (clock_now() < deadline && await_news(guard))
            continue;
        if (!guard->must_replan)
            return true;
        if (!replan(guard, error))
            return false;
        if (clock_now() >= deadline)
            return look(guard, error);
    }
}

static bool has_exposed_entry(const struct guard *guard)
{
    list_each (entry, &guard->entries)
        if (entry->is_exposed || entry->awaits_config)
            return true;
    return false;
}

/* Whatever happened before a sample has been looked at by the time that its mark is kept. */
static void serve(struct guard *guard, bool must_sample)
{
    bool is_sampled = must_sample && !guard->is_dormant;
    struct activity activity = is_sampled ? read_activity(guard) : (struct activity){0};
    read_events(guard, SERVE_READ_LIMIT);
    guard->must_look |= must_sample && has_exposed_entry(guard);
    if (guard->must_look && !look_until_quiet(guard, &guard->failure)) {
        guard_freeze(guard);
        return;
    }
    if (guard->is_frozen)
        guard->setup.controls.freeze(guard->setup.instance, false);
    guard->is_frozen = false;
    if (!is_sampled)
        return;

    bool has_run = !activity.mark || activity.mark != guard->mark;
    list_each (entry, &guard->entries)
        entry->has_suspect_draft = entry->is_locked && (entry->has_suspect_draft || has_run);
    guard->interval = earlier(2 * guard->interval, has_run ? BUSY_INTERVAL : IDLE_INTERVAL);
    guard->next_sample = deadline_in(guard->interval);
    guard->mark = activity.mark;
    guard->has_run = false;
    if (activity.is_empty && !guard->calls) {
        guard->has_background = false;
        guard->is_dormant = true;
    }
}

static void arm(struct guard *guard)
{
    int64_t deadline = guard->failure || guard->must_look ? clock_now()
                       : guard->is_dormant                ? NO_DEADLINE
                                                          : guard->next_sample;
    struct pollfd events = {.fd = guard->watcher.fd, .events = POLLIN};
    if (!poller_arm(&guard->poller, &events, 1, deadline))
        error_set_errno(&guard->failure, "cannot watch the protected paths");
}

bool guard_serve(struct guard *guard, cordon_error **error)
{
    if (!guard)
        return true;
    if (!guard->failure)
        serve(guard, clock_now() >= guard->next_sample);
    arm(guard);
    error_copy(error, guard->failure);
    return !guard->failure;
}

bool guard_catch_up(struct guard *guard, cordon_error **error)
{
    if (guard)
        guard->must_look |= has_exposed_entry(guard);
    return guard_serve(guard, error);
}

void guard_begin_call(struct guard *guard)
{
    if (!guard)
        return;
    /* What the host has changed up to now must be judged before the command can be blamed for it. */
    if (!guard->failure)
        serve(guard, guard->is_dormant);
    guard->calls++;
    guard->is_dormant = false;
    guard->mark = 0;
    guard->interval = FIRST_INTERVAL;
    guard->next_sample =
        earlier(guard->next_sample > clock_now() ? guard->next_sample : NO_DEADLINE, deadline_in(FIRST_INTERVAL));
    list_each (entry, &guard->entries)
        entry->warnings = 0;
    arm(guard);
}

void guard_end_call(struct guard *guard, bool may_have_left_processes)
{
    if (!guard)
        return;
    guard->calls--;
    guard->has_background |= may_have_left_processes;
    guard->must_look |= has_exposed_entry(guard);
    if (!guard->failure)
        serve(guard, guard->has_background);
    if (!guard->calls && !guard->has_background && !guard->failure) {
        list_each (entry, &guard->entries)
            entry->has_suspect_draft = entry->is_locked;
        guard->is_dormant = true;
    }
    arm(guard);
}

static void guard_free(struct guard *guard)
{
    list_each (entry, &guard->entries)
        entry_free(entry);
    list_each (root, &guard->roots)
        close_fd(&root->fd);
    poller_close(&guard->poller);
    watcher_close(&guard->watcher);
    error_clear(&guard->failure);
    arena_free(&guard->arena);
    free(guard);
}

static bool begin(struct guard *guard, const struct watch *watch, cordon_error **error)
{
    /* The command writes only to the stage, so what changes in the workspace is the host's work. */
    if (guard->setup.facts->stage.source && !watch->hides &&
        path_within(watch->path, guard->setup.plan->policy->workspace))
        return true;
    list_add(&guard->arena, &guard->entries, new_entry(guard, watch));
    if (!arena_check(&guard->arena, error))
        return false;
    struct guard_entry *entry = &guard->entries.items[guard->entries.count - 1];
    auto_sighting struct sighting sighting = {.folder = -1};
    if (entry->root < 0 || !entry_look(entry, &guard->watcher, &sighting))
        return fail_to_watch(entry, error);
    if (entry->state == ENTRY_RESERVED) {
        guard->must_look |= !entry_is_intact(entry, &sighting);
        return true;
    }
    entry_hold(entry, &sighting);
    if (watch->is_config && config_read(&sighting, &entry->trusted))
        buffer_append(&entry->seen, buffer_text(&entry->trusted), entry->trusted.length);
    return true;
}

bool guard_open(struct guard **guard, const struct guard_setup *setup, cordon_error **error)
{
    *guard = NULL;
    const struct plan *plan = setup->plan;
    if (!plan->watches.count)
        return true;
    struct guard *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct guard){.setup = *setup, .poller = NO_POLLER, .is_dormant = true};
    bool began = watcher_open(&made->watcher, setup->is_shared) && poller_open(&made->poller);
    if (!began) {
        error_set_errno(error, "cannot watch the protected paths");
        error_hint(error, "raise the sysctl fs.inotify.max_user_instances, or ulimit -n");
    }
    list_each (watch, &plan->watches)
        began = began && begin(made, watch, error);
    if (!began) {
        guard_free(made);
        return false;
    }
    arm(made);
    *guard = made;
    return true;
}

int guard_fd(const struct guard *guard)
{
    return guard ? guard->poller.fd : -1;
}

void guard_close(struct guard *guard)
{
    if (!guard)
        return;
    guard->is_closing = true;
    read_events(guard, CLOSE_READ_LIMIT);
    /* Where the command cannot write, every change raises an event. */
    list_each (entry, &guard->entries)
        guard->must_look |= entry->watch.writable || entry->is_exposed;
    auto_error cordon_error *cause = NULL;
    if ((guard->must_look || guard->failure) && !look(guard, &cause))
        log_warning(guard->setup.log, "%s; look at it before you use it", cordon_error_message(cause));
    guard_free(guard);
}
