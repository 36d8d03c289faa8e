#include "storage/stage.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/apply_lock.h"
#include "storage/handover.h"
#include "storage/preview.h"
#include "storage/review.h"
#include "storage/stage_copy.h"

#include <sys/file.h>

#define MOUNTS_LIMIT ((size_t)16 << 20)
#define ENGINE_WORK_LIMIT 1024
#define TICK_TIMEOUT (50 * MILLISECOND)

struct engine_work {
    int lock;
    const char *path;
};

struct stage {
    struct arena arena;
    struct store store;
    const struct log *log;
    const struct caller *caller;
    bool is_held, is_new, is_unnamed, has_begun;
    struct engine_work work, git_work;
};

static int64_t time_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* File times come from a coarse clock. Waiting until it passes moment gives every later edit a later time. */
static void await_tick(int64_t moment)
{
    for (int64_t end = deadline_in(TICK_TIMEOUT); time_on(CLOCK_REALTIME_COARSE) <= moment && clock_now() < end;)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 5}, NULL);
}

/* An overlay would show what a mount in the workspace covers. The kernel writes some bytes of a path in octal. */
static bool has_mount_below(const char *workspace)
{
    auto_buffer struct buffer table = BUFFER_UP_TO(MOUNTS_LIMIT);
    auto_buffer struct buffer wanted = BUFFER_UP_TO(MOUNTS_LIMIT);
    buffer_append_text(&wanted, " ");
    for (const char *at = workspace; *at; at++)
        buffer_format(&wanted, strchr(" \t\n\\", *at) ? "\\%03o" : "%c", *at);
    buffer_append_text(&wanted, workspace[1] ? "/" : "");
    return file_read(AT_FDCWD, "/proc/self/mounts", &table) && strstr(buffer_text(&table), buffer_text(&wanted));
}

static const char *why_no_overlay(const struct store *store, const char *lower)
{
    if (strpbrk(store->path, ",:\\\"") || strpbrk(lower, ",:\\\""))
        return "an overlay's path cannot hold a comma, colon, quote or backslash";
    if (path_within(store->path, lower))
        return "cordon's state lies in the workspace";
    return has_mount_below(lower) ? "something is mounted in the workspace" : NULL;
}

/* The command sees the layer's top folder as the workspace's own. */
static bool make_layer(const struct store *store, cordon_error **error)
{
    struct stat top;
    return (fstat(store->workspace, &top) == 0 && tree_remove(store->folder, STAGE_LAYER) &&
            tree_remove(store->folder, STAGE_RECORD) && mkdirat(store->folder, STAGE_LAYER, 0700) == 0 &&
            (geteuid() != 0 || fchownat(store->folder, STAGE_LAYER, top.st_uid, top.st_gid, 0) == 0) &&
            fchmodat(store->folder, STAGE_LAYER, (top.st_mode & ENTRY_PERMISSIONS) | S_IRWXU, 0) == 0) ||
           fail_errno(error, "cannot prepare %s", store->path);
}

/*
 * Once the layer has an index of its own, the saved one stays until an apply makes both the same. A failure here can
 * only cause a conflict later.
 */
static void save_git_index(const struct store *store, bool is_mounted)
{
    auto_arena struct arena arena = {0};
    const char *index = store_git_index(&arena, store);
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    struct entry staged;
    if (!entry_read(layer, index, &staged) ||
        (staged.mode ? !entry_same_content(layer, store->workspace, index, S_IFREG) : is_mounted))
        return;
    unlinkat(store->folder, STAGE_INDEX, 0);
    entry_copy(store->workspace, index, S_IFREG | 0600, store->folder, STAGE_INDEX);
}

static bool begin_part(struct store *store, cordon_error **error)
{
    save_git_index(store, false);
    store->since = time_on(CLOCK_REALTIME);
    if (!store_save(store, error))
        return false;
    file_index_free(take(store->file_index));
    if (!store->is_copy)
        store->file_index = file_index_start(store->workspace, store->since);
    await_tick(store->since);
    return true;
}

static bool begin(struct stage *stage, cordon_error **error)
{
    struct store *store = &stage->store;
    return stage->has_begun = begin_part(store, error) && (!store->git || begin_part(store->git, error));
}

static bool settle(const struct store *store, cordon_error **error)
{
    return scan_settle(store, error) && (!store->git || scan_settle(store->git, error));
}

static bool become_copy(struct stage *stage, const char *reason, cordon_error **error)
{
    log_notice(stage->log, "copying the workspace into the stage, since %s", reason);
    stage->store.is_copy = true;
    stage->has_begun = false;
    if (stage->store.git)
        store_close(take(stage->store.git));
    tree_remove(stage->store.folder, STAGE_GIT);
    unlinkat(stage->store.folder, "stage.json", 0);
    return make_layer(&stage->store, error) && copy_workspace(&stage->store, error) && begin(stage, error);
}

bool stage_hold(struct stage **held, const struct policy *policy, const struct log *log, cordon_error **error)
{
    auto_error cordon_error *unfinished = NULL;
    apply_lock_recover(&policy->caller, log, policy->workspace, &(size_t){0}, &unfinished);
    log_error(log, unfinished);
    if (!policy->stage && !policy->atomic)
        return true;
    if (policy->full_access)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use --policy workspace-write",
                              "full-access runs on the host, where cordon cannot stage changes");
    if (policy->view != WORKSPACE_WHOLE)
        return fail_with_hint(error, ERROR_DENIED, "pass --permit filesystem",
                              "this policy does not show the whole workspace, so it cannot be staged");
    struct stage *stage = *held = malloc(sizeof *stage);
    if (!stage)
        return fail_no_memory(error);
    *stage = (struct stage){.store = NO_STORE,
                            .log = log,
                            .caller = &policy->caller,
                            .is_unnamed = !policy->stage,
                            .work.lock = -1,
                            .git_work.lock = -1};
    char id[9];
    if (!text_random(id, sizeof id))
        return fail_errno(error, "cannot make an id");
    const char *name = policy->stage ? policy->stage : arena_format(&stage->arena, "atomic-%s", id);
    struct store *store = &stage->store;
    if (!store_open(store, &stage->arena, policy, name, STORE_MAKE, error))
        return false;
    stage->is_held = true;
    stage->is_new = !store->since;
    if (!review_check_finished(store, error))
        return false;
    /* An earlier run may have been killed before it updated the record. */
    if (!stage->is_new)
        return settle(store, error) && begin(stage, error);
    const char *reason = why_no_overlay(store, store->workspace_path);
    return reason ? become_copy(stage, reason, error) : make_layer(store, error) && begin(stage, error);
}

bool stage_fall_back(struct stage *stage, cordon_error **cause)
{
    if (!stage || !stage->is_new || stage->store.is_copy || !*cause || (*cause)->cause != CAUSE_NO_OVERLAY)
        return false;
    auto_error cordon_error *refusal = take(*cause);
    log_debug(stage->log, "%s", refusal->message);
    return become_copy(stage, "no overlay can be mounted here", cause);
}

/*
 * An engine leaves root's files in an overlay's work folder, which only the next mount can clear. So those folders
 * lie outside the stages, and are used again.
 */
static const char *hold_engine_work(struct stage *stage, struct engine_work *work, cordon_error **error)
{
    for (unsigned slot = 0; !work->path && slot < ENGINE_WORK_LIMIT; slot++) {
        const char *path =
            place_make_state(&stage->arena, stage->caller, arena_format(&stage->arena, "stages/work/%u", slot), error);
        if (!path)
            return NULL;
        close_fd(&work->lock);
        work->lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (work->lock >= 0 && flock(work->lock, LOCK_EX | LOCK_NB) == 0)
            work->path = path;
    }
    if (!work->path)
        error_set_errno(error, "cannot find a free work folder for the overlay");
    return work->path;
}

static bool record_protected(const struct store *store, const struct strings *paths, cordon_error **error)
{
    struct rows rows = {0};
    if (!rows_read(store->arena, store->folder, STAGE_PROTECTED, &rows, error))
        return false;
    struct rows known = rows;
    rows_sort(&known);
    list_each (path, paths)
        if (!rows_find(&known, *path))
            list_add(store->arena, &rows, (struct row){.path = *path});
    return arena_check(store->arena, error) &&
           (rows.count == known.count || rows_write(store->folder, STAGE_PROTECTED, &rows, error));
}

bool stage_record_protected(struct stage *stage, const struct plan *plan, cordon_error **error)
{
    if (!stage)
        return true;
    const struct store *git = stage->store.git;
    struct strings in_git = {0};
    if (git)
        plan_find_protected_in(&stage->arena, plan, git->workspace_path, &in_git);
    return record_protected(&stage->store, &plan->stage_protected, error) &&
           (!git || record_protected(git, &in_git, error));
}

static bool describe_part(struct stage *stage, const struct store *store, const struct features *features,
                          struct stage_facts *part, cordon_error **error)
{
    const char *layer = path_join(&stage->arena, store->path, STAGE_LAYER);
    *part = store->is_copy ? (struct stage_facts){.source = layer}
                           : (struct stage_facts){store->workspace_path, .upper = layer};
    if (!store->is_copy && features->needs_overlay_work &&
        !(part->work = hold_engine_work(stage, store->checkout ? &stage->git_work : &stage->work, error)))
        return false;
    if (!store->is_copy && mkdirat(store->folder, "work", 0700) != 0 && errno != EEXIST)
        return fail_errno(error, "cannot prepare %s", store->path);
    return arena_check(&stage->arena, error);
}

/* A git folder outside the workspace gets an overlay of its own. Where it cannot, the plan makes it read-only. */
static bool add_git_part(struct stage *stage, const struct git_facts *git, cordon_error **error)
{
    struct store *store = &stage->store;
    if (store->git || store->is_copy || !git->common || path_within(git->common, store->workspace_path) ||
        path_within(store->workspace_path, git->common) || why_no_overlay(store, git->common))
        return true;
    return store_add_git(store, git->common, path_below(git->folder, git->common), error) && store_save(store, error) &&
           make_layer(store->git, error) && begin_part(store->git, error);
}

bool stage_gather_facts(struct stage *stage, struct facts *facts, cordon_error **error)
{
    if (!stage)
        return true;
    const struct store *store = &stage->store;
    if (!add_git_part(stage, &facts->git, error) ||
        !describe_part(stage, store, &facts->features, &facts->stage, error))
        return false;
    facts->git_stage = (struct stage_facts){0};
    bool has_git = store->git && facts->git.common && text_equal(store->git->workspace_path, facts->git.common);
    return !has_git || describe_part(stage, store->git, &facts->features, &facts->git_stage, error);
}

int stage_listen(struct stage *stage, const char *name)
{
    int listener = stage ? handover_listen(&stage->store, name) : -1;
    if (stage && listener < 0)
        log_notice(stage->log,
                   "the stage can be applied only once the sandbox has stopped: no socket can be made in %s: %s",
                   stage->store.path, text_of_errno(errno));
    return listener;
}

/* The record is made here, since only this process knows which names the workspace held at the start. */
bool stage_lend(struct stage *stage, cordon_error **error)
{
    if (preview_needs_root_inside(&stage->store))
        return fail(error, ERROR_UNSUPPORTED,
                    "the stage has files of the sandbox's other users, which become yours when it stops");
    for (const struct store *part = &stage->store; part; part = part->git) {
        /* Once a mapped page has been written out, the next write to it moves the file's change time. */
        syncfs(part->folder);
        if (!review_is_half_applied(&stage->store) && !scan_record(part, false, error))
            return false;
    }
    /* A write in the same tick would leave a file with the change time that was recorded. */
    await_tick(time_on(CLOCK_REALTIME));
    return true;
}

bool stage_take_back(struct stage *stage, cordon_error **error)
{
    bool is_recorded = true;
    for (const struct store *part = &stage->store; part; part = part->git) {
        /* Taking the lock waits until an apply that was killed has let go of it, and then finishes that apply. */
        auto_apply_lock struct apply_lock lock = {stage->caller, stage->log, part->workspace_path, part->path,
                                                  .recovery = RECOVERY_KEEP};
        is_recorded &= apply_lock_take(&lock, error);
        is_recorded &= scan_record(part, true, error);
        save_git_index(part, true);
    }
    return is_recorded;
}

bool stage_conclude(struct stage *stage, bool has_succeeded, cordon_error **error)
{
    if (!stage || !stage->has_begun || !has_succeeded)
        return true;
    if (review_apply(&stage->store, &(struct review){.is_unnamed = stage->is_unnamed}, stage->log, error)) {
        stage->is_held = false;
        return true;
    }
    stage->is_unnamed = false;
    log_warning(stage->log, "the changes wait in a stage: see `cordon diff %s`", stage->store.name);
    return false;
}

void stage_release(struct stage *stage)
{
    if (!stage)
        return;
    auto_error cordon_error *problem = NULL;
    if (stage->is_held) {
        unlinkat(stage->store.folder, HANDOVER_SOCKET, 0);
        unlinkat(stage->store.folder, UPDATE_SOCKET, 0);
    }
    if (stage->is_held && (stage->is_unnamed || (stage->is_new && !stage->has_begun)))
        store_remove(&stage->store, &problem);
    else if (stage->is_held && stage->has_begun && !review_is_half_applied(&stage->store))
        settle(&stage->store, &problem);
    if (problem)
        log_warning(stage->log, "%s", problem->message);
    close_fd(&stage->work.lock);
    close_fd(&stage->git_work.lock);
    store_close(&stage->store);
    arena_free(&stage->arena);
    free(stage);
}
