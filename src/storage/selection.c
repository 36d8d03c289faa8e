#include "storage/selection.h"

#include "base/path.h"
#include "base/text.h"
#include "storage/ignore.h"

#include <inttypes.h>

#define NAMED_LIMIT 10

/* Choosing a path also chooses everything below it, and the new folders above it. */
static bool is_chosen(const struct change *change, const char *shown, const struct strings *paths)
{
    list_each (path, paths)
        if (entry_within(shown, *path) ||
            (S_ISDIR(change->mode) && !S_ISDIR(change->before.mode) && entry_within(*path, shown)))
            return true;
    return !paths->count;
}

static bool has_change(struct arena *arena, const struct selection *selection, const char *path)
{
    list_each (part, &selection->parts)
        list_each (change, &part->chosen)
            if (entry_within(part->prefix[0] ? entry_path(arena, part->prefix, change->path) : change->path, path))
                return true;
    list_each (change, &selection->skipped)
        if (entry_within(change->path, path))
            return true;
    return !path[0];
}

/* Folding only shortens a list, so the list is still given if that fails. */
static bool mark_ignored(struct stage_part *part, const struct choice *choice, const struct log *log,
                         cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    if (!choice->flags || part->prefix[0] || ignore_mark(part->store, choice->excludes, &part->all, &problem))
        return true;
    if (!(choice->flags & CORDON_REVIEW_SKIP_IGNORED)) {
        log_notice(log, "ignored folders are not folded: %s", problem->message);
        return true;
    }
    error_move(error, &problem);
    error_hint(error, "name paths in place of --skip-ignored");
    return false;
}

/* Each commit adds several, which nobody can read. What else lies there, such as info/alternates, has a meaning. */
static bool is_loose_object(const char *path)
{
    const char *rest = text_after(path, GIT_OBJECTS "/");
    return rest && !rest[strspn(rest, "0123456789abcdef/")];
}

bool selection_make(const struct store *store, const struct choice *choice, const struct log *log,
                    struct selection *selection, cordon_error **error)
{
    struct arena *arena = store->arena;
    *selection = (struct selection){0};
    for (const struct store *each = store; each; each = each->git) {
        struct stage_part part = {each, .prefix = each == store ? "" : ".git"};
        if (!scan_changes(each, &part.all, error) || !scan_add_protected(each, &part.protected, error) ||
            !mark_ignored(&part, choice, log, error))
            return false;
        list_each (change, &part.all) {
            const char *shown = entry_path(arena, part.prefix, change->path);
            if (choice->is_empty || !is_chosen(change, shown, &choice->paths))
                continue;
            bool is_skipped = change->ignored_at && (choice->flags & CORDON_REVIEW_SKIP_IGNORED);
            struct changes *list = is_skipped ? &selection->skipped : &part.chosen;
            struct change listed = *change;
            if ((choice->flags & CORDON_REVIEW_FOLD_IGNORED) && is_loose_object(shown))
                listed.ignored_at = GIT_OBJECTS;
            list_add(arena, list, listed);
        }
        list_add(arena, &selection->parts, part);
    }
    list_each (path, &choice->paths)
        if (!selection->unmatched && !has_change(arena, selection, *path))
            selection->unmatched = *path;
    return arena_check(arena, error);
}

struct rows selection_group_ignored(struct arena *arena, const struct changes *changes)
{
    struct rows each = {0};
    struct rows groups = {0};
    list_each (change, changes)
        if (change->ignored_at)
            list_add(arena, &each, (struct row){change->ignored_at, .first = 1});
    rows_sort(&each);
    list_each (row, &each) {
        if (groups.count && text_equal(groups.items[groups.count - 1].path, row->path))
            groups.items[groups.count - 1].first++;
        else
            list_add(arena, &groups, *row);
    }
    return groups;
}

void selection_find_planted(const struct stage_part *part, const struct changes *changes, struct planted *planted)
{
    const struct store *store = part->store;
    struct planted found = {0};
    struct rows written = scan_written_paths(store->arena, changes);
    planted_search_paths(&found, store->workspace_path, path_join(store->arena, store->path, STAGE_LAYER), &written);
    list_each (file, &found.files) {
        file->path = entry_path(store->arena, part->prefix, file->path);
        planted_put(planted, *file);
    }
    planted->is_partial |= found.is_partial;
    arena_free(&found.arena);
}

void selection_log_skipped(struct arena *arena, const struct selection *selection, const struct log *log)
{
    struct rows groups = selection_group_ignored(arena, &selection->skipped);
    const char *places = "";
    for (size_t i = 0; i < groups.count && i < NAMED_LIMIT; i++)
        places = arena_format(arena, "%s%s%s (%" PRId64 ")", places, i ? ", " : "", groups.items[i].path,
                              groups.items[i].first);
    if (groups.count > NAMED_LIMIT)
        places =
            arena_format(arena, "%s, and %zu more that `cordon diff --stat` lists", places, groups.count - NAMED_LIMIT);
    if (selection->skipped.count)
        log_warning(log, "skipped %zu ignored, left in the stage: %s", selection->skipped.count, places);
}
