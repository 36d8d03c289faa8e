#include "storage/review.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/config.h"
#include "storage/apply_lock.h"
#include "storage/git_notices.h"
#include "storage/inventory.h"
#include "storage/planted.h"
#include "storage/preview.h"

#include <fcntl.h>

bool review_check_finished(const struct store *store, cordon_error **error)
{
    if (!apply_is_unfinished(store->folder))
        return apply_resume(store->workspace, store->folder, error);
    error_set(error, ERROR_DENIED, "an apply of the stage '%s' was cut short", store->name);
    error_hint(error, "finish it with `cordon apply %s`", store->name);
    return false;
}

/* Choosing a path also chooses everything below it, and the new folders above it. */
static bool is_chosen(const struct change *change, const struct strings *paths)
{
    list_each (path, paths)
        if (entry_within(change->path, *path) ||
            (S_ISDIR(change->mode) && !S_ISDIR(change->before.mode) && entry_within(*path, change->path)))
            return true;
    return false;
}

static bool check_chosen(const struct changes *changes, const char *path, cordon_error **error)
{
    list_each (change, changes)
        if (entry_within(change->path, path))
            return true;
    return !path[0] || fail_with_hint(error, ERROR_NOT_FOUND, "`cordon diff --stat` lists the changes",
                                      "the stage has no change at %s, so nothing was applied", path);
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

bool review_apply(const struct store *store, const struct review *review, const struct log *log, cordon_error **error)
{
    const struct strings *paths = review->paths;
    struct strings protected = review->protected;
    struct changes all = {0};
    bool resumes = apply_is_unfinished(store->folder);
    auto_apply_lock struct apply_lock lock = {store->caller, log, store->workspace_path, store->path,
                                              .recovery = review->is_unnamed ? RECOVERY_REPEAT : RECOVERY_KEEP};
    if (!apply_lock_take(&lock, error) || !resume(store, log, error) || !scan_changes(store, &all, error) ||
        !scan_add_protected(store, &protected, error))
        return false;
    for (size_t i = 0; paths && !resumes && i < paths->count; i++)
        if (!check_chosen(&all, paths->items[i], error))
            return false;
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    struct application application = {store->workspace, layer, store->folder, .protected = protected};
    list_each (change, &all)
        if (!paths || is_chosen(change, paths))
            list_add(store->arena, &application.changes, *change);
    struct rows written = scan_written_paths(store->arena, &application.changes);
    if (!arena_check(store->arena, error) || !apply_changes(&application, error))
        return false;
    if (!review->is_unnamed)
        planted_log_applied(store->workspace_path, &written, log);
    return application.changes.count == all.count ? store_remove(store, error) : scan_settle(store, error);
}

/* Plans a run, to learn what it would protect today. That may be more than the stage's runs did. */
static const struct facts *plan_run(struct arena *arena, struct policy *policy, struct plan *plan, cordon_error **error)
{
    struct features features = {.is_isolated = true, .has_stand_in_for_root = true};
    policy->access = WORKSPACE_READ_WRITE;
    policy->limits = (struct limits){0};
    policy->network = (struct network_policy){.secrets = policy->network.secrets};
    policy->strict = policy->full_access = false;
    const struct facts *facts = facts_gather(arena, policy, &features, error);
    return facts && plan_make(arena, policy, facts, plan, error) ? facts : NULL;
}

static bool open_named(const cordon_config *config, const char *name, enum store_mode mode, struct arena *arena,
                       struct policy *policy, struct store *store, cordon_error **error)
{
    if (!config || !name)
        return fail(error, ERROR_INVALID, "a configuration and the name of a stage are needed");
    return config_resolve(config, &(struct call_choices){0}, arena, policy, error) &&
           store_open(store, arena, policy, name, mode, error);
}

bool cordon_stage_apply(const cordon_config *config, const char *name, const char *const *paths, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    struct policy policy;
    struct strings protected = {0};
    struct strings chosen = {0};
    struct plan plan;
    if (!open_named(config, name, STORE_HOLD, &arena, &policy, &store, error))
        return false;
    const struct facts *facts = plan_run(&arena, &policy, &plan, error);
    if (!facts || !scan_add_protected(&store, &protected, error))
        return false;
    plan_find_protected(&arena, &plan, &protected);
    for (const char *const *path = paths; path && *path; path++) {
        const char *rest = path_below(path_join(&arena, policy.directory, *path), policy.workspace);
        if (!rest || !**path)
            return fail(error, ERROR_INVALID, "'%s' is not a path in the workspace %s", *path, policy.workspace);
        list_add(&arena, &chosen, rest);
    }
    struct git_baseline baseline = NO_GIT_BASELINE;
    git_baseline_take(&baseline, &plan, facts);
    const struct log *log = config_log(config);
    bool is_applied =
        arena_check(&arena, error) &&
        review_apply(&store, &(struct review){paths ? &chosen : NULL, .protected = protected}, log, error);
    if (is_applied)
        git_notices_log_applied(&baseline, &plan, facts, protected, log);
    git_baseline_release(&baseline);
    return is_applied;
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
        (apply_is_unfinished(store.folder) && !review_check_finished(&store, error)))
        return false;
    apply_abandon(store.workspace, store.folder);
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

char *cordon_stage_diff(const cordon_config *config, const char *name, cordon_diff_format format, size_t *length,
                        cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    auto_buffer struct buffer text = BUFFER_UP_TO(PREVIEW_LIMIT);
    struct policy policy;
    uint64_t count = 0;
    bool is_written = open_named(config, name, STORE_LOOK, &arena, &policy, &store, error) &&
                      preview_stage(&store, config_log(config), format, &text, &count, error);
    return is_written ? take_text(&text, length, error) : NULL;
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
        preview_stage(&store, NULL, CORDON_DIFF_STAT, NULL, &count, &problem)) {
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
