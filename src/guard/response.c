/*
 * What the guard does about one changed path. It reads a file first, and only then asks whether the sandbox has run.
 * If it has not, what was read is the host's work, whatever it says.
 */
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "guard/config_review.h"
#include "guard/new_paths.h"

/* A command that plants a file again and again is stopped, since each copy exists for a moment. */
#define SET_ASIDE_LIMIT 8
/* For each config, during one command. */
#define CONFIG_WARNING_LIMIT 32
/* How long the host's git may take to finish with a config that must be corrected. */
#define CONFIG_TIMEOUT SECOND

/* Later reports must not promise a mount that is gone. */
static void correct_guarantee(struct guard *guard, const struct guard_entry *entry)
{
    list_each (guarantee, &guard->setup.plan->guarantees) {
        if (text_equal(guarantee->name, entry->watch.is_git ? "git" : "protected_paths")) {
            guarantee->level = LEVEL_SUPERVISED;
            guarantee->mechanism = "mounts; a path that the host replaced or added is only watched, by its content";
        }
    }
}

static void list_as_planted(struct guard *guard, const struct guard_entry *entry, const char *setting)
{
    const struct watch *watch = &entry->watch;
    const char *relative = path_below(watch->path, guard->setup.plan->policy->workspace);
    bool is_hook = watch->is_git && !watch->is_config && S_ISDIR(entry->identity.st_mode);
    const char *kind = is_hook ? "git_hook" : watch->is_git ? "git_config" : "autorun";
    planted_put(guard->setup.planted,
                (struct planted_file){relative ? relative : watch->path, kind, setting, entry->identity.st_ctim});
}

/*
 * A new mount does not reach the mount namespaces that the command has made for itself. Under @secrets that is only
 * reported, since people edit such files all day.
 */
static bool cover(struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting)
{
    const struct guard_setup *setup = &guard->setup;
    errno = ENOTSUP;
    if (!setup->controls.cover || S_ISLNK(sighting->status.st_mode))
        return false;
    list_each (target, &entry->watch.targets)
        if (!setup->controls.cover(setup->instance, *target, entry->watch.hides))
            return false;
    if (!(setup->plan->confinement & CONFINE_ALLOW_NAMESPACES) || guard->is_dormant)
        return true;
    if (entry->watch.is_guessed) {
        correct_guarantee(guard, entry);
        if (!entry->warnings)
            log_warning(setup->log, "%s is hidden again, but not from an inner sandbox that was already running",
                        entry->watch.path);
    }
    errno = ENOTSUP;
    return entry->watch.is_guessed;
}

static void report_settings(struct guard *guard, struct guard_entry *entry, const struct config_review *review)
{
    const struct log *log = guard->setup.log;
    const char *path = entry->watch.path;
    if (review->others || review->is_malformed) {
        list_as_planted(guard, entry, NULL);
        if (++entry->warnings == CONFIG_WARNING_LIMIT)
            log_warning(log, "%s keeps changing while the command runs; read all of it before you use git", path);
    }
    if (review->others && entry->warnings < CONFIG_WARNING_LIMIT)
        log_warning(log, "%s changed in %s while the command could write it; if that was not you, check it",
                    review->others, path);
    if (review->is_malformed && entry->warnings < CONFIG_WARNING_LIMIT)
        log_warning(log, "%s got a line that git rejects while the command could write it; read what follows that line",
                    path);
}

static bool stop_for_setting(struct guard *guard, struct guard_entry *entry, const struct config_review *review,
                             const char *copy, cordon_error **error)
{
    const struct log *log = guard->setup.log;
    const char *path = entry->watch.path;
    buffer_clear(&entry->seen);
    buffer_append_text(&entry->seen, review->disabled);
    log_warning(log, "%s in %s can make git run a program, so cordon disabled that, and kept a copy of the file as %s",
                review->running, path, copy);
    return guard->is_closing ||
           fail_with_hint(error, ERROR_DENIED, "if the setting is yours, set it again while no command runs",
                          "the command was stopped because %s appeared in %s while it could write there",
                          review->running, path);
}

static void keep_copy(struct buffer *copy, const struct buffer *content)
{
    buffer_clear(copy);
    buffer_append(copy, buffer_text(content), content->length);
}

/* A link, or a file that the guard cannot read, could make git run anything. */
static bool reject_config(struct guard *guard, struct guard_entry *entry, const struct sighting *sighting,
                          cordon_error **error)
{
    guard_freeze(guard);
    if (!entry_set_aside(entry, sighting, guard->setup.log, "is no longer a config that cordon can read"))
        return fail_errno(error, "cannot move the protected path %s aside", entry->watch.path);
    return guard->is_closing ||
           fail_with_hint(error, ERROR_DENIED, "look at the file that was moved aside before you move it back",
                          "the command was stopped because it may have replaced %s", entry->watch.path);
}

/* The host may write the config while it is being corrected, and the correction then starts again from that. */
static bool judge_config(struct guard *guard, struct guard_entry *entry, const struct sighting *sighting,
                         cordon_error **error)
{
    for (int64_t deadline = deadline_in(CONFIG_TIMEOUT);;) {
        auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
        if (!config_read(sighting, &content))
            return reject_config(guard, entry, sighting, error);
        auto_arena struct arena arena = {0};
        struct config_review review = config_review(&arena, entry, &content);
        if (!arena_check(&arena, error))
            return false;
        keep_copy(&entry->seen, &content);
        report_settings(guard, entry, &review);
        if (!review.running)
            return true;

        guard_freeze(guard);
        char copy[NAME_MAX + 1];
        if (config_replace(sighting, &content, review.disabled, deadline, copy))
            return stop_for_setting(guard, entry, &review, copy, error);
        if (errno != EAGAIN || clock_now() > deadline + CONFIG_TIMEOUT) {
            list_as_planted(guard, entry, review.running);
            return fail_errno(error, "cannot disable %s in %s", review.running, entry->watch.path);
        }
    }
}

static bool follow_config(struct guard *guard, struct guard_entry *entry, const struct sighting *sighting,
                          cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    bool is_read = config_read(sighting, &content);
    bool is_suspect = guard_suspects_command(guard) || entry->has_suspect_draft;
    entry->is_exposed |= is_suspect;
    entry->has_suspect_draft &= entry->is_locked;
    guard->must_replan |= !is_suspect;
    if (is_suspect)
        return judge_config(guard, entry, sighting, error);
    if (is_read) {
        keep_copy(&entry->seen, &content);
        keep_copy(&entry->trusted, &content);
    }
    return true;
}

static void report_change(struct guard *guard, struct guard_entry *entry)
{
    const struct watch *watch = &entry->watch;
    if (watch->writable && !watch->hides)
        list_as_planted(guard, entry, NULL);
    if (entry->warnings++ > 0)
        return;
    if (watch->hides)
        log_warning(guard->setup.log,
                    "the host replaced the hidden %s while the command ran, which could %s it for a moment",
                    watch->path, watch->writable ? "read or write" : "read");
    else
        log_warning(guard->setup.log, "%s changed while the command could write it; if that was not you, check it",
                    watch->path);
}

/* False if it is hidden and stays uncovered. */
static bool cover_again(struct guard *guard, struct guard_entry *entry, struct sighting *sighting, cordon_error **error)
{
    if (guard->setup.controls.cover && guard_suspects_command(guard))
        guard_freeze(guard);
    entry->was_moved = false;
    entry->is_exposed &= !entry_is_replaced(entry, sighting);
    entry_hold(entry, sighting);
    if (!sighting->exists || guard->is_closing || cover(guard, entry, sighting))
        return true;

    /* If the host is still at work on the path, the next look deals with it. */
    int cause = errno;
    auto_sighting struct sighting again = {.folder = -1};
    if (cause == ENOENT && entry_look(entry, NULL, &again)) {
        entry->was_moved = entry_is_replaced(entry, &again);
        if (entry->was_moved)
            return true;
    }
    entry->is_exposed = true;
    correct_guarantee(guard, entry);
    return !entry->watch.hides ||
           fail_with_cause(
               error, cause, ERROR_DENIED, "start it again; or hide the folder that holds the file",
               "the sandbox was stopped because the host replaced %s, which cannot be hidden again here%s%s",
               entry->watch.path, cause == ENOTSUP ? "" : ": ", cause == ENOTSUP ? "" : text_of_errno(cause));
}

static bool correct(struct guard *guard, struct guard_entry *entry, const struct sighting *sighting,
                    cordon_error **error)
{
    const struct watch *watch = &entry->watch;
    if (!entry_correct(entry, sighting, guard->setup.log))
        return fail_errno(error, "cannot move the protected path %s aside", watch->path);
    return entry->set_aside < SET_ASIDE_LIMIT || guard->is_closing ||
           fail_with_hint(error, ERROR_DENIED, "look at the files that were moved aside before you trust them",
                          "the command was stopped because it kept creating the protected path %s", watch->path);
}

static bool follow(struct guard *guard, struct guard_entry *entry, struct sighting *sighting, cordon_error **error)
{
    const struct watch *watch = &entry->watch;
    bool was_exposed = entry->is_exposed;
    if ((entry->was_moved || entry_is_replaced(entry, sighting)) && !cover_again(guard, entry, sighting, error))
        return false;
    entry->digest = entry_digest(sighting);
    if (!sighting->exists && watch->kind == WATCH_ABSENT)
        entry->state = ENTRY_RESERVED;
    if (watch->is_config && watch->writable && !watch->hides)
        return follow_config(guard, entry, sighting, error);

    if (!guard_suspects_command(guard)) {
        guard->must_replan |= watch->is_git;
        entry->is_unproven = false;
        return true;
    }
    if (entry->is_unproven && sighting->exists && !new_path_may_stay(guard, entry, sighting)) {
        entry->state = ENTRY_RESERVED;
        entry->is_exposed = false;
        return correct(guard, entry, sighting, error);
    }
    /* Only the host can remove what has a mount on it. */
    if ((sighting->exists || was_exposed) && !new_path_runs_nothing(guard, entry, sighting))
        report_change(guard, entry);
    entry->is_exposed |= sighting->exists && !watch->hides;
    return true;
}

static bool reserve(struct guard *guard, struct guard_entry *entry, struct sighting *sighting, cordon_error **error)
{
    const struct watch *watch = &entry->watch;
    if (entry_is_intact(entry, sighting))
        return true;
    bool is_hosts = !guard_suspects_command(guard);
    if (watch->submodule && (is_hosts || submodule_is_initialised(guard, watch->submodule))) {
        entry->state = ENTRY_RELEASED;
        entry->awaits_config = S_ISDIR(sighting->status.st_mode);
        guard->must_replan = true;
        return true;
    }
    if (is_hosts || new_path_may_stay(guard, entry, sighting)) {
        entry->is_unproven = !is_hosts;
        entry->state = ENTRY_FOLLOWED;
        entry->was_moved = true;
        guard->must_look = true; /* to watch its content too */
        return follow(guard, entry, sighting, error);
    }
    return correct(guard, entry, sighting, error);
}

bool guard_respond(struct guard *guard, struct guard_entry *entry, cordon_error **error)
{
    auto_sighting struct sighting sighting = {.folder = -1};
    if (!entry_look(entry, NULL, &sighting))
        return fail_errno(error, "cannot watch the protected path %s", entry->watch.path);
    return (entry->state == ENTRY_RESERVED ? reserve : follow)(guard, entry, &sighting, error);
}
