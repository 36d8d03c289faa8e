#include "storage/review.h"

#include "base/path.h"
#include "base/text.h"
#include "facts/autorun.h"
#include "policy/config.h"
#include "storage/diff.h"

#include <fcntl.h>

#define OUTPUT_LIMIT ((size_t)1 << 30)

bool review_check_finished(const struct store *store, cordon_error **error)
{
    if (!apply_is_unfinished(store->folder))
        return apply_resume(store->workspace, store->folder, error);
    error_set(error, ERROR_DENIED, "an apply of the stage '%s' was cut short", store->name);
    error_hint(error, "finish it with `cordon apply %s`", store->name);
    return false;
}

static bool add_recorded_protections(const struct store *store, struct strings *protected, cordon_error **error)
{
    struct rows rows = {0};
    if (!rows_read(store->arena, store->folder, STAGE_PROTECTED, &rows, error))
        return false;
    list_each (row, &rows)
        list_add(store->arena, protected, row->path);
    return arena_check(store->arena, error);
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

bool review_apply(const struct store *store, const struct strings *paths, struct strings protected,
                  const struct log *log, cordon_error **error)
{
    struct changes all = {0};
    bool resumes = apply_is_unfinished(store->folder);
    if (!apply_resume(store->workspace, store->folder, error) || !scan_changes(store, &all, error) ||
        !add_recorded_protections(store, &protected, error))
        return false;
    for (size_t i = 0; paths && !resumes && i < paths->count; i++)
        if (!check_chosen(&all, paths->items[i], error))
            return false;
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    struct application application = {store->workspace, layer, store->folder, .protected = protected};
    list_each (change, &all)
        if (!paths || is_chosen(change, paths))
            list_add(store->arena, &application.changes, *change);
    if (!arena_check(store->arena, error) || !apply_changes(&application, error))
        return false;
    list_each (change, &application.changes)
        if (change->mode && autorun_is_name(path_name(entry_path(store->arena, "/", change->path))))
            log_warning(log, "%s was applied, and a shell, editor or agent may run it unasked", change->path);
    return application.changes.count == all.count ? store_remove(store, error) : scan_settle(store, error);
}

/* What a run would protect today, which may be more than the stage's runs did. */
static bool find_protections(struct arena *arena, struct policy policy, struct strings *protected, cordon_error **error)
{
    struct features features = {.is_isolated = true, .has_stand_in_for_root = true};
    policy.access = WORKSPACE_READ_WRITE;
    policy.limits = (struct limits){0};
    policy.network = (struct network_policy){.secrets = policy.network.secrets};
    policy.strict = policy.full_access = false;
    struct plan plan;
    const struct facts *facts = facts_gather(arena, &policy, &features, error);
    if (!facts || !plan_make(arena, &policy, facts, &plan, error))
        return false;
    plan_find_protected(arena, &plan, protected);
    return true;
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
    if (!open_named(config, name, STORE_HOLD, &arena, &policy, &store, error) ||
        !find_protections(&arena, policy, &protected, error))
        return false;
    for (const char *const *path = paths; path && *path; path++) {
        const char *rest = path_below(path_join(&arena, policy.directory, *path), policy.workspace);
        if (!rest || !**path)
            return fail(error, ERROR_INVALID, "'%s' is not a path in the workspace %s", *path, policy.workspace);
        list_add(&arena, &chosen, rest);
    }
    return arena_check(&arena, error) &&
           review_apply(&store, paths ? &chosen : NULL, protected, config_log(config), error);
}

bool cordon_stage_discard(const cordon_config *config, const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    struct policy policy;
    return open_named(config, name, STORE_HOLD, &arena, &policy, &store, error) &&
           review_check_finished(&store, error) && store_remove(&store, error);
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
    auto_buffer struct buffer text = BUFFER_UP_TO(OUTPUT_LIMIT);
    struct policy policy;
    struct changes changes = {0};
    struct strings protected = {0};
    if (!open_named(config, name, STORE_LOOK, &arena, &policy, &store, error) ||
        !scan_changes(&store, &changes, error) || !add_recorded_protections(&store, &protected, error))
        return NULL;
    list_each (change, &changes) {
        if (format == CORDON_DIFF_PATCH && apply_is_protected(&protected, change))
            log_warning(config_log(config), "%s is protected, so the patch leaves it out", change->path);
        else if (format == CORDON_DIFF_PATCH && change->is_stale)
            log_warning(config_log(config), "%s has changed in the workspace since the command saw it", change->path);
    }
    return diff_write(&store, &changes, &protected, format, &text, error) ? take_text(&text, length, error) : NULL;
}

static void describe(bool *failed, json_object *list, const struct policy *policy, const char *name)
{
    auto_arena struct arena arena = {0};
    auto_store struct store store = NO_STORE;
    auto_error cordon_error *problem = NULL;
    struct changes changes = {0};
    json_object *stage = json_put_object(failed, list, NULL);
    json_put_text(failed, stage, "name", name);
    if (store_open(&store, &arena, policy, name, STORE_LOOK, &problem) && scan_changes(&store, &changes, &problem)) {
        json_put_number(failed, stage, "changes", (int64_t)changes.count);
        json_put_text(failed, stage, "layer", store.is_copy ? "copy" : "overlay");
    } else {
        json_put_text(failed, stage, "error", cordon_error_message(problem));
    }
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

    auto_buffer struct buffer text = BUFFER_UP_TO(OUTPUT_LIMIT);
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
