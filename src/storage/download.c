#include "storage/download.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/apply_lock.h"
#include "storage/download_archive.h"
#include "storage/git_index.h"
#include "storage/inventory.h"
#include "storage/store.h"

#include <sys/file.h>

#define GROWTH_LIMIT ((uint64_t)16 << 30)

/* Whether this side already holds what the change would bring, as after cordon cp in either direction. */
static bool is_already_here(const struct application *application, const struct change *change, const struct entry *now)
{
    /* Other bits differ by the umask, and this side's are kept. */
    mode_t compared = S_IFMT | (now->mode == change->before.mode ? 0 : S_IXUSR);
    if ((now->mode ^ change->mode) & compared)
        return false;
    return !now->mode || S_ISDIR(now->mode) ||
           entry_same_content(application->files, application->workspace, change->path, now->mode);
}

/* Applies the changes, over those on this side that are no conflict. */
static bool apply_merged(struct download *download, cordon_error **error)
{
    struct application *application = &download->application;
    list_each (change, &application->changes) {
        const struct sent_file *sent = manifest_find(&download->part->manifest, change->path);
        struct entry now;
        if (!entry_read(application->workspace, change->path, &now) || entry_equal(&now, &change->before))
            continue;
        if (is_already_here(application, change, &now)) {
            change->mode = now.mode == change->before.mode ? change->mode : now.mode;
            change->before = now;
        } else if (sent && sent->index_digest &&
                   git_index_digest(application->workspace, change->path, &now) == sent->index_digest) {
            /* `git status` rewrites the index, and editors run it all the time. That is no edit by the user. */
            change->before = now;
        }
    }
    return apply_changes(application, error);
}

/* A file that the user has changed meanwhile keeps its time. */
static void apply_touches(struct download *download)
{
    list_each (touch, &download->touches) {
        struct stat status;
        auto_close int fd =
            entry_open(download->application.workspace, touch->sent->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
        struct entry now = fd >= 0 && fstat(fd, &status) == 0 ? entry_of(&status) : (struct entry){0};
        if (entry_equal(&now, &touch->sent->entry) &&
            futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, touch->time}) == 0 && fstat(fd, &status) == 0)
            touch->sent->entry = entry_of(&status);
    }
}

/* Records the applied changes, so that the next download does not take them for edits by the user. */
static void update_manifest(struct download *download)
{
    struct upload_part *part = download->part;
    list_each (change, &download->application.changes) {
        struct sent_file *replaced = manifest_find(&part->manifest, change->path);
        if (replaced)
            replaced->entry.mode = 0;
    }
    list_each (file, &download->next)
        entry_read(download->application.workspace, file->path, &file->entry);
    list_each (file, &part->manifest)
        list_add(download->arena, &download->next, *file);

    struct arena arena = {0};
    part->manifest = (struct manifest){0};
    list_each (file, &download->next)
        if (file->entry.mode)
            list_add(&arena, &part->manifest,
                     (struct sent_file){arena_copy(&arena, file->path), file->entry, file->digest,
                                        .index_digest = file->index_digest});
    /* An empty manifest is safe: it can only cause conflicts, and never a deletion. */
    if (arena.failed)
        part->manifest.count = 0;
    manifest_sort(&part->manifest);
    arena_free(&part->manifest_arena);
    part->manifest_arena = arena;
}

static bool fail_not_saved(cordon_error **error)
{
    error_set_cause(error, CAUSE_NOT_SAVED);
    return false;
}

/* A new archive supersedes whatever an earlier download saved, but a half-applied one must be finished first. */
static bool drop_earlier_download(const struct upload *upload, const struct upload_part *part, const char *kept,
                                  cordon_error **error)
{
    auto_close int journal = open(kept, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_apply_lock struct apply_lock lock = {&upload->plan->policy->caller, upload->log, .workspace = part->folder};
    if (journal >= 0 && apply_is_unfinished(journal) && !apply_lock_take(&lock, error))
        return false;
    tree_remove(AT_FDCWD, kept);
    return true;
}

/* Unpacks the changed files of the untrusted archive in the state folder, and applies them from there. */
static bool apply_archive(const struct upload *upload, struct upload_part *part, int fd, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *downloads = place_make_state(&arena, &upload->plan->policy->caller, RETURNED, error);
    const char *kept =
        downloads ? arena_format(&arena, "%s/%s-%zu", downloads, upload->id, (size_t)(part - upload->parts.items)) : "";
    const char *files = path_join(&arena, kept, STAGE_LAYER);
    if (!downloads || !arena_check(&arena, error))
        return fail_not_saved(error);
    auto_error cordon_error *refusal = NULL;
    if (!drop_earlier_download(upload, part, kept, error))
        return fail_not_saved(error);
    auto_close int workspace = open(part->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0)
        error_set_errno(&refusal, "cannot open the folder");
    auto_close int journal = folder_make(AT_FDCWD, files, 0700) ? open(kept, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    auto_close int files_fd = journal < 0 ? -1 : open(files, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_saved = (files_fd >= 0 && flock(journal, LOCK_EX | LOCK_NB) == 0 &&
                     symlinkat(part->folder, journal, RETURNED_TARGET) == 0) ||
                    fail_errno(error, "cannot make %s", files);
    struct download download = {&arena, part, upload->log, .application = {workspace, files_fd, .journal = journal},
                                .error = error};
    is_saved = is_saved && download_find_changes(&download, upload, fd);
    bool has_changes = is_saved && download.application.changes.count > 0;
    auto_apply_lock struct apply_lock lock = {&upload->plan->policy->caller, upload->log, part->folder, kept,
                                              .recovery = RECOVERY_REPEAT};
    if (has_changes && (refusal || !apply_lock_take(&lock, &refusal) || !apply_merged(&download, &refusal))) {
        error_set(error, refusal->code, "%s", refusal->message);
        if (apply_is_unfinished(journal))
            error_hint(error, "nothing is lost: mend that, and the next run or `cordon gc` finishes the apply");
        error_hint(error,
                   "the files that were made or changed in the sandbox are saved in %s; `cordon discard " RETURNED
                   "/%s` removes them",
                   files, path_name(kept));
        return false;
    }
    if (is_saved)
        apply_touches(&download);
    if (has_changes && upload->is_cut_short)
        log_warning(upload->log, "what the sandbox had changed by then was applied to %s; look at it before you go on",
                    part->mount->source);
    if (has_changes)
        update_manifest(&download);
    tree_remove(AT_FDCWD, kept);
    return is_saved || fail_not_saved(error);
}

static bool download_part(const struct upload *upload, struct upload_part *part, archive_fetcher *fetch, void *context,
                          cordon_error **error)
{
    uint64_t limit = GROWTH_LIMIT;
    list_each (sent, &part->manifest)
        limit += sent->entry.size;
    auto_close int spool = upload_open_spool(upload, error);
    if (spool < 0)
        return fail_not_saved(error);
    return fetch(context, (size_t)(part - upload->parts.items), spool, limit, error) &&
           apply_archive(upload, part, spool, error);
}

static bool is_writable(const struct upload *upload, const struct upload_part *part)
{
    list_each (mount, upload->mounts)
        if (mount->kind == MOUNT_BIND && mount->writable && path_within(mount->source, part->mount->source) &&
            path_within(mount->target, part->mount->target))
            return true;
    return false;
}

bool download_changes(struct upload *upload, const char *target, archive_fetcher *fetch, void *context,
                      cordon_error **error)
{
    auto_error cordon_error *worst = NULL;
    list_each (part, &upload->parts) {
        auto_error cordon_error *problem = NULL;
        if ((target && !text_equal(part->mount->target, target)) || !is_writable(upload, part) ||
            download_part(upload, part, fetch, context, &problem))
            continue;
        error_prefix(&problem, "the changes to %s were not brought back", part->mount->source);
        error_hint(&problem, "the sandbox must stay reachable, "
                             "and the state folder needs room for two copies of the files");
        if (!worst || problem->cause == CAUSE_NOT_SAVED) {
            cordon_error *lesser = worst;
            worst = problem;
            problem = lesser;
        }
        if (problem)
            log_warning(upload->log, "%s; %s", problem->message, problem->hint);
    }
    bool ok = !worst;
    error_move(error, &worst);
    return ok;
}
