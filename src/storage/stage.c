#include "storage/stage.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/git_index.h"
#include "storage/apply_lock.h"
#include "storage/review.h"
#include "storage/stage_copy.h"

#include <sys/file.h>

#define MOUNTS_LIMIT ((size_t)16 << 20)
#define ENGINE_WORK_LIMIT 1024
#define TICK_TIMEOUT (50 * MILLISECOND)

struct stage {
    struct arena arena;
    struct store store;
    const struct log *log;
    const struct caller *caller;
    bool is_held, is_new, is_unnamed, has_begun;
    int engine_work;
    const char *engine_work_path;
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

static const char *why_no_overlay(const struct store *store)
{
    if (strpbrk(store->path, ",:\\\"") || strpbrk(store->workspace_path, ",:\\\""))
        return "an overlay's path cannot hold a comma, colon, quote or backslash";
    if (path_within(store->path, store->workspace_path))
        return "cordon's state lies in the workspace";
    return has_mount_below(store->workspace_path) ? "something is mounted in the workspace" : NULL;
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

/* Once the layer has an index of its own, the saved one stays. A failure here can only cause a conflict later. */
static void save_git_index(const struct stage *stage)
{
    const struct store *store = &stage->store;
    struct entry staged;
    if (!stage->is_new && (!entry_read(store->folder, STAGE_LAYER "/" GIT_INDEX, &staged) || staged.mode))
        return;
    unlinkat(store->folder, STAGE_INDEX, 0);
    entry_copy(store->workspace, GIT_INDEX, S_IFREG | 0600, store->folder, STAGE_INDEX);
}

static bool begin(struct stage *stage, cordon_error **error)
{
    save_git_index(stage);
    stage->store.since = time_on(CLOCK_REALTIME);
    if (!store_save(&stage->store, error))
        return false;
    file_index_free(take(stage->store.file_index));
    if (!stage->store.is_copy)
        stage->store.file_index = file_index_start(stage->store.workspace, stage->store.since);
    await_tick(stage->store.since);
    return stage->has_begun = true;
}

static bool become_copy(struct stage *stage, const char *reason, cordon_error **error)
{
    log_notice(stage->log, "copying the workspace into the stage, since %s", reason);
    stage->store.is_copy = true;
    stage->has_begun = false;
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
    *stage = (struct stage){
        .store = NO_STORE, .log = log, .caller = &policy->caller, .is_unnamed = !policy->stage, .engine_work = -1};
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
        return scan_settle(store, error) && begin(stage, error);
    const char *reason = why_no_overlay(store);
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
static const char *hold_engine_work(struct stage *stage, cordon_error **error)
{
    for (unsigned slot = 0; !stage->engine_work_path && slot < ENGINE_WORK_LIMIT; slot++) {
        const char *path =
            place_make_state(&stage->arena, stage->caller, arena_format(&stage->arena, "stages/work/%u", slot), error);
        if (!path)
            return NULL;
        close_fd(&stage->engine_work);
        stage->engine_work = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (stage->engine_work >= 0 && flock(stage->engine_work, LOCK_EX | LOCK_NB) == 0)
            stage->engine_work_path = path;
    }
    if (!stage->engine_work_path)
        error_set_errno(error, "cannot find a free work folder for the overlay");
    return stage->engine_work_path;
}

bool stage_record_protected(struct stage *stage, const struct plan *plan, cordon_error **error)
{
    if (!stage)
        return true;
    struct rows rows = {0};
    if (!rows_read(&stage->arena, stage->store.folder, STAGE_PROTECTED, &rows, error))
        return false;
    struct rows known = rows;
    rows_sort(&known);
    list_each (path, &plan->stage_protected)
        if (!rows_find(&known, *path))
            list_add(&stage->arena, &rows, (struct row){.path = *path});
    return arena_check(&stage->arena, error) &&
           (rows.count == known.count || rows_write(stage->store.folder, STAGE_PROTECTED, &rows, error));
}

bool stage_gather_facts(struct stage *stage, struct facts *facts, cordon_error **error)
{
    if (!stage)
        return true;
    const struct store *store = &stage->store;
    const char *layer = path_join(&stage->arena, store->path, STAGE_LAYER);
    facts->stage = store->is_copy ? (struct stage_facts){.source = layer}
                                  : (struct stage_facts){store->workspace_path, .upper = layer};
    if (!store->is_copy && facts->features.needs_overlay_work && !(facts->stage.work = hold_engine_work(stage, error)))
        return false;
    if (!store->is_copy && mkdirat(store->folder, "work", 0700) != 0 && errno != EEXIST)
        return fail_errno(error, "cannot prepare %s", store->path);
    return arena_check(&stage->arena, error);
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
    if (stage->is_held && (stage->is_unnamed || (stage->is_new && !stage->has_begun)))
        store_remove(&stage->store, &problem);
    else if (stage->is_held && stage->has_begun && !apply_is_unfinished(stage->store.folder))
        scan_settle(&stage->store, &problem);
    if (problem)
        log_warning(stage->log, "%s", problem->message);
    close_fd(&stage->engine_work);
    store_close(&stage->store);
    arena_free(&stage->arena);
    free(stage);
}
