#include "storage/review.h"

#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "policy/config.h"
#include "storage/apply_lock.h"
#include "storage/git_notices.h"
#include "storage/handover.h"
#include "storage/inventory.h"
#include "storage/planted.h"
#include "storage/preview.h"

#include <fcntl.h>

bool review_is_half_applied(const struct store *store)
{
    return apply_is_unfinished(store->folder) || (store->git && apply_is_unfinished(store->git->folder));
}

bool review_check_finished(const struct store *store, cordon_error **error)
{
    if (!review_is_half_applied(store))
        return apply_resume(store->workspace, store->folder, error) &&
               (!store->git || apply_resume(store->git->workspace, store->git->folder, error));
    error_set(error, ERROR_DENIED, "an apply of the stage '%s' was cut short", store->name);
    error_hint(error, "finish it with `cordon apply %s`", store->name);
    return false;
}

/* Taking the lock finishes most applies, but not one that an earlier release left. */
static bool resume(const struct store *store, const struct log *log, cordon_error **error)
{
    struct rows paths = {0};
    if ((apply_is_unfinished(store->folder) && !apply_read_paths(store->arena, store->folder, &paths, error)) ||
        !apply_resume(store->workspace, store->folder, error))
        return false;
    planted_log_applied(store->workspace_path, &paths, log);
    return true;
}

/* A git that was paused at its work still holds its locks. In the workspace they would stop the user's git. */
static void leave_git_locks(struct stage_part *part)
{
    size_t kept = 0;
    list_each (change, &part->chosen)
        if (!S_ISREG(change->mode) || !text_ends_with(change->path, ".lock") ||
            !(part->prefix[0] || entry_within(change->path, ".git") || strstr(change->path, "/.git/")))
            part->chosen.items[kept++] = *change;
    part->chosen.count = kept;
}

static bool apply_selection(struct selection *selection, const struct review *review, cordon_error **error)
{
    struct application applications[PART_LIMIT];
    size_t count = 0;
    list_each (part, &selection->parts) {
        const struct store *store = part->store;
        if (review->plan && part->prefix[0])
            plan_find_protected_in(store->arena, review->plan, store->workspace_path, &part->protected);
        else if (review->plan)
            plan_find_protected(store->arena, review->plan, &part->protected);
        if (review->is_lent)
            leave_git_locks(part);
        applications[count++] = (struct application){
            store->workspace, entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY), store->folder, part->chosen,
            part->protected,  .name = part->prefix[0] ? store->workspace_path : NULL};
    }
    bool is_applied =
        arena_check(selection->parts.items[0].store->arena, error) && apply_together(applications, count, error);
    while (count > 0)
        close_fd(&applications[--count].files);
    return is_applied;
}

static void log_applied(const struct store *store, const struct selection *selection, const struct log *log)
{
    list_each (part, &selection->parts) {
        struct rows written = scan_written_paths(store->arena, &part->chosen);
        planted_log_applied(part->store->workspace_path, &written, log);
    }
    struct planted planted = {0};
    selection_find_planted(&selection->parts.items[0], &selection->skipped, &planted);
    planted_log_as(&planted, "the stage keeps", log);
    arena_free(&planted.arena);
    selection_log_skipped(store->arena, selection, log);
}

bool review_apply(const struct store *store, const struct review *review, const struct log *log, cordon_error **error)
{
    const struct store *git = store->git;
    bool resumes = review_is_half_applied(store);
    /* Repeating an abandoned apply removes the stage, which must not take its git part along. */
    auto_apply_lock struct apply_lock lock = {store->caller, log, store->workspace_path, store->path,
                                              .recovery = review->is_unnamed && !git ? RECOVERY_REPEAT : RECOVERY_KEEP};
    auto_apply_lock struct apply_lock git_lock = {store->caller, log, git ? git->workspace_path : NULL,
                                                  git ? git->path : NULL, .recovery = RECOVERY_KEEP};
    struct selection selection;
    if (!apply_lock_take(&lock, error) || !resume(store, log, error) ||
        (git && (!apply_lock_take(&git_lock, error) || !resume(git, log, error))) ||
        !selection_make(store, &review->choice, log, &selection, error))
        return false;
    if (selection.unmatched && !resumes)
        return fail_with_hint(error, ERROR_NOT_FOUND, "`cordon diff --stat` lists the changes",
                              "the stage has no change at %s, so nothing was applied", selection.unmatched);
    if (!apply_selection(&selection, review, error))
        return false;
    if (!review->is_unnamed)
        log_applied(store, &selection, log);
    if (review->is_lent)
        return true;
    bool is_all = true;
    list_each (part, &selection.parts)
        is_all &= part->chosen.count == part->all.count;
    return is_all ? store_remove(store, error) : scan_settle(store, error) && (!git || scan_settle(git, error));
}

/* Plans a run, to learn what it would protect today. That may be more than the stage's runs did. */
static const struct facts *plan_run(struct arena *arena, struct policy *policy, struct plan *plan, cordon_error **error)
{
    struct features features = {.is_isolated = true, .has_stand_in_for_root = true};
    policy->access = WORKSPACE_READ_WRITE;
    policy->limits = (struct limits){0};
    policy->network = (struct network_policy){.secrets = policy->network.secrets};
    policy->strict = policy->full_access = false;
    const struct facts *facts = facts_gather(arena, policy, &features, NULL, error);
    return facts && plan_make(arena, policy, facts, plan, error) ? facts : NULL;
}

static bool open_named(const cordon_config *config, const char *name, enum store_mode mode, struct arena *arena,
                       struct policy *policy, struct store *store, cordon_error **error)
{
    if (!config || !name)
        return fail(error, ERROR_INVALID, "a configuration and the name of a stage are needed");
    if (text_after(name, RETURNED "/"))
        return fail_with_hint(error, ERROR_INVALID,
                              "copy what you want from the path that `cordon stages --all --json` gives",
                              "%s is a folder of files from a remote sandbox, and not a stage", name);
    return config_resolve(config, &(struct call_choices){0}, arena, policy, error) &&
           store_open(store, arena, policy, name, mode, error);
}

static bool make_choice(struct arena *arena, const struct policy *policy, const char *const *paths,
                        cordon_review_flags flags, struct choice *choice, cordon_error **error)
{
    if (flags & ~(CORDON_REVIEW_SKIP_IGNORED | CORDON_REVIEW_FOLD_IGNORED))
        return fail(error, ERROR_INVALID, "%#x is not a set of flags for a review", (unsigned)flags);
    *choice = (struct choice){.flags = flags, .excludes = flags ? git_excludes_file(arena, policy) : NULL};
    for (const char *const *path = paths; path && *path; path++) {
        const char *rest = path_below(path_join(arena, policy->directory, *path), policy->workspace);
        if (!rest || !**path)
            return fail(error, ERROR_INVALID, "'%s' is not a path in the workspace %s", *path, policy->workspace);
        list_add(arena, &choice->paths, rest);
    }
    choice->is_empty = paths && !paths[0];
    return arena_check(arena, error);
}

/* Borrows the stage from the sandbox that holds it, or else takes it. */
static bool apply_held_or_lent(struct store *store, const struct policy *policy, struct review *review,
                               const struct log *log, cordon_error **error)
{
    auto_close int holder = handover_connect(store, HANDOVER_SOCKET);
    if (holder < 0) {
        store_close(store);
        return store_open(store, store->arena, policy, store->name, STORE_HOLD, error) &&
               review_apply(store, review, log, error);
    }
    review->is_lent = true;
    if (!handover_await(holder, error))
        return false;
    bool is_applied = review_apply(store, review, log, error);
    auto_error cordon_error *problem = NULL;
    if (!handover_return(holder, &problem))
        log_warning(log, "%s, so the next apply may find a conflict", problem->message);
    return is_applied;
}

bool cordon_stage_apply_with(const cordon_config *config, const char *name, const char *const *paths,
                             cordon_review_flags flags, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    struct policy policy;
    struct strings protected = {0};
    struct plan plan;
    struct review review = {.plan = &plan};
    if (!open_named(config, name, STORE_LOOK, &arena, &policy, &store, error))
        return false;
    const struct facts *facts = plan_run(&arena, &policy, &plan, error);
    if (!facts || !scan_add_protected(&store, &protected, error) ||
        !make_choice(&arena, &policy, paths, flags & ~CORDON_REVIEW_FOLD_IGNORED, &review.choice, error))
        return false;
    plan_find_protected(&arena, &plan, &protected);
    struct git_baseline baseline = NO_GIT_BASELINE;
    git_baseline_take(&baseline, &plan, facts);
    const struct log *log = config_log(config);
    bool is_applied = arena_check(&arena, error) && apply_held_or_lent(&store, &policy, &review, log, error);
    if (is_applied)
        git_notices_log_applied(&baseline, &plan, facts, protected, log);
    git_baseline_release(&baseline);
    return is_applied;
}

bool cordon_stage_apply(const cordon_config *config, const char *name, const char *const *paths, cordon_error **error)
{
    return cordon_stage_apply_with(config, name, paths, 0, error);
}

bool cordon_stage_discard(const cordon_config *config, const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    struct policy policy;
    if (config && name && strchr(name, '/')) {
        struct caller caller = config_caller(config, &arena);
        return inventory_discard(&caller, config_log(config), name, error);
    }
    if (!open_named(config, name, STORE_DROP, &arena, &policy, &store, error) ||
        (review_is_half_applied(&store) && !review_check_finished(&store, error)))
        return false;
    apply_abandon(store.workspace, store.folder);
    if (store.git)
        apply_abandon(store.git->workspace, store.git->folder);
    return store_remove(&store, error);
}

static char *take_text(struct buffer *text, size_t *length, cordon_error **error)
{
    char *bytes = text->failed ? NULL : text->bytes ? take(text->bytes) : strdup("");
    if (!bytes)
        error_set(error, ERROR_NO_MEMORY, "the output is larger than 1 GiB, or than the memory that is left");
    else if (length)
        *length = text->length;
    return bytes;
}

/* An apply brings a remote sandbox's latest changes into the stage, so a diff must show those too. */
static bool ask_for_update(const struct store *store, cordon_error **error)
{
    auto_close int holder = handover_connect(store, UPDATE_SOCKET);
    return holder < 0 || handover_await(holder, error);
}

char *cordon_stage_diff_with(const cordon_config *config, const char *name, cordon_diff_format format,
                             const char *const *paths, cordon_review_flags flags, size_t *length, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    auto_buffer struct buffer text = BUFFER_UP_TO(PREVIEW_LIMIT);
    struct policy policy;
    struct choice choice;
    uint64_t count = 0;
    bool is_written = open_named(config, name, STORE_LOOK, &arena, &policy, &store, error) &&
                      make_choice(&arena, &policy, paths, flags, &choice, error) && ask_for_update(&store, error) &&
                      preview_stage(&store, &choice, config_log(config), format, &text, &count, error);
    return is_written ? take_text(&text, length, error) : NULL;
}

char *cordon_stage_diff(const cordon_config *config, const char *name, cordon_diff_format format, size_t *length,
                        cordon_error **error)
{
    return cordon_stage_diff_with(config, name, format, NULL, 0, length, error);
}

static void describe(bool *failed, json_object *list, const struct policy *policy, const char *name)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    auto_error cordon_error *problem = NULL;
    uint64_t count = 0;
    json_object *stage = json_put_object(failed, list, NULL);
    json_put_text(failed, stage, "name", name);
    if (store_open(&store, &arena, policy, name, STORE_LOOK, &problem) &&
        preview_stage(&store, &(struct choice){0}, NULL, CORDON_DIFF_STAT, NULL, &count, &problem)) {
        json_put_number(failed, stage, "changes", (int64_t)count);
        json_put_text(failed, stage, "layer", store.is_copy ? "copy" : "overlay");
    } else {
        json_put_text(failed, stage, "error", cordon_error_message(problem));
    }
}

/* Mentions the stored work that no workspace's list shows. */
static void mention_unlisted(const struct caller *caller, const struct log *log)
{
    auto_arena struct arena arena = {0};
    struct inventory inventory = {0};
    size_t count = 0;
    inventory_read(&arena, caller, &inventory, NULL);
    list_each (work, &inventory)
        count += work->is_orphan || !work->is_stage;
    if (count)
        log_notice(log, "`cordon stages --all` lists %zu more, from remote runs or workspaces that are gone", count);
}

char *cordon_stage_list(const cordon_config *config, bool as_json, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct policy policy;
    if (!config)
        error_set(error, ERROR_INVALID, "a configuration is needed");
    if (!config || !config_resolve(config, &(struct call_choices){0}, &arena, &policy, error))
        return NULL;
    const char *parent = store_parent_folder(&arena, &policy, error);
    auto_close int folder = parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct strings names = {0};
    if (folder < 0 || !entry_list(&arena, folder, "", &names)) {
        error_set_errno(error, "cannot list the stages");
        return NULL;
    }
    struct rows sorted = {0};
    list_each (name, &names)
        if (**name != '.')
            list_add(&arena, &sorted, (struct row){.path = *name});
    rows_sort(&sorted);
    mention_unlisted(&policy.caller, config_log(config));

    auto_buffer struct buffer text = BUFFER_UP_TO(PREVIEW_LIMIT);
    auto_json json_object *list = json_object_new_array();
    bool failed = !list || arena.failed;
    list_each (row, &sorted) {
        if (as_json)
            describe(&failed, list, &policy, row->path);
        else
            buffer_format(&text, "%s\n", row->path);
    }
    const char *json = as_json && !failed ? json_text(list) : NULL;
    if (json)
        buffer_format(&text, "%s\n", json);
    text.failed |= failed || (as_json && !json);
    return take_text(&text, NULL, error);
}

char *cordon_stage_list_all(const cordon_config *config, bool as_json, cordon_error **error)
{
    if (!config) {
        error_set(error, ERROR_INVALID, "a configuration is needed");
        return NULL;
    }
    auto_arena struct arena arena = {0};
    struct caller caller = config_caller(config, &arena);
    struct inventory inventory = {0};
    if (!inventory_read(&arena, &caller, &inventory, error))
        return NULL;
    auto_buffer struct buffer text = BUFFER_UP_TO(PREVIEW_LIMIT);
    auto_json json_object *list = json_object_new_array();
    bool failed = !list;
    list_each (work, &inventory) {
        json_object *item = json_put_object(&failed, list, NULL);
        json_put_text(&failed, item, "id", work->id);
        json_put_text(&failed, item, "path", work->path);
        json_put_text(&failed, item, "workspace", work->workspace);
        json_put_bool(&failed, item, "gone", work->is_orphan);
        if (!as_json)
            buffer_format(&text, "%s\t%s%s\n", work->id, work->workspace ? work->workspace : "(unknown)",
                          work->is_orphan ? " (gone)" : "");
    }
    const char *json = as_json && !failed ? json_text(list) : NULL;
    if (json)
        buffer_format(&text, "%s\n", json);
    text.failed |= as_json && !json;
    return take_text(&text, NULL, error);
}
