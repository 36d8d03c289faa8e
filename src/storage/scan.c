/*
 * Nothing is recorded when a run starts but the time. A file of the workspace whose change time is later may have
 * been edited after the command read it. From the end of the run on, the record says what each staged path held.
 */
#include "storage/scan.h"

#include "base/clock.h"
#include "base/text.h"
#include "facts/git_index.h"
#include "storage/seal.h"

#include <fcntl.h>
#include <sys/xattr.h>

#define DEPTH_LIMIT 250

struct scan {
    const struct store *store;
    struct arena *arena;
    int layer;
    bool prunes, follows_apply;
    struct strings sealed;
    struct rows known, record;
    struct changes changes;
    struct strings orphans; /* copies of files that the workspace lacks: renamed inside, or deleted outside */
    bool may_have_renamed;
    cordon_error **error;
};

/* What a path inherits from the folders above it. */
struct above {
    unsigned depth;
    bool hides;       /* the command did not see the workspace's entries here */
    bool is_sealed;   /* it hides only what the record knows */
    bool is_deleted;  /* the layer has no folder here */
    bool was_moved;   /* the user put another folder in this place during the run */
    bool was_written; /* the user added or removed a name here during the run */
};

static bool is_recent(const struct scan *scan, const struct entry *entry)
{
    /* Some file systems keep whole seconds only. */
    int64_t slack = entry->changed % SECOND ? 0 : SECOND;
    return entry->mode && entry->changed + slack > scan->store->since;
}

static bool has_mark(const struct scan *scan, const char *path, const char *mark, char wanted)
{
    char value[256] = "";
    auto_close int fd = scan->store->is_copy ? -1 : entry_open(scan->layer, path, O_RDONLY | O_NONBLOCK);
    return fd >= 0 && fgetxattr(fd, mark, value, sizeof value) >= 0 && (!wanted || value[0] == wanted);
}

static bool is_copied_up(const struct scan *scan, const char *path)
{
    return has_mark(scan, path, "user.overlay.origin", 0);
}

static bool is_applicable_type(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

/* For a path that no earlier run touched. */
static bool was_changed_meanwhile(struct scan *scan, const char *path, const struct entry *staged,
                                  const struct entry *now, struct above above)
{
    if (S_ISREG(now->mode) && !(S_ISREG(staged->mode) && is_copied_up(scan, path)))
        scan->may_have_renamed = true;
    enum presence presence = file_index_lookup(scan->store->file_index, path);
    if (!now->mode && presence != PRESENCE_UNKNOWN)
        return presence == PRESENCE_PRESENT;
    if (presence == PRESENCE_ABSENT && !S_ISDIR(now->mode))
        return true;
    if (now->mode)
        return above.was_moved || (is_recent(scan, now) && (!S_ISDIR(now->mode) || now->changed != now->modified));
    if (!above.was_written || !is_copied_up(scan, path))
        return false;
    struct stat status;
    if (S_ISREG(staged->mode) && fstatat(scan->layer, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_nlink == 1)
        list_add(scan->arena, &scan->orphans, path);
    return S_ISDIR(staged->mode);
}

static bool is_same(const struct scan *scan, const char *path, const struct entry *staged, const struct entry *now)
{
    return staged->mode == now->mode &&
           (!now->mode || S_ISDIR(now->mode) ||
            (staged->size == now->size && entry_same_content(scan->layer, scan->store->workspace, path, now->mode)));
}

static bool is_untouched(const struct row *row, const struct entry *staged)
{
    return row && !row->first && staged->mode == row->entry.mode &&
           (S_ISDIR(staged->mode) || row->second == staged->changed);
}

static void note_change(struct scan *scan, const char *path, const struct entry *staged, const struct entry *now,
                        struct above above)
{
    const struct row *known = rows_find(&scan->known, path);
    struct row row = {path, known ? known->entry : *now,
                      .first = known ? known->first : was_changed_meanwhile(scan, path, staged, now, above)};
    scan->may_have_renamed |= known && known->second && S_ISREG(now->mode) && !S_ISREG(staged->mode);
    list_add(scan->arena, &scan->record, row);
    list_add(scan->arena, &scan->changes,
             (struct change){path, row.entry, staged->mode, .is_stale = row.first || !entry_equal(now, &row.entry)});
}

/* Drops a staged copy that equals the workspace's file: it would hide the user's later edits from the next run. */
static bool prune(const struct scan *scan, const char *path, bool is_folder)
{
    const char *name;
    auto_close int parent = scan->prunes ? entry_open_parent(scan->layer, path, &name) : -1;
    return parent >= 0 && unlinkat(parent, name, is_folder ? AT_REMOVEDIR : 0) == 0;
}

static bool is_applied_deletion(const struct row *row)
{
    return row && !row->entry.mode && row->second == ROW_APPLIED;
}

/* Setting a folder's mode leaves its times as moving it does. */
static bool has_applied_mode(const struct scan *scan, const struct row *known, const struct entry *now)
{
    return known && S_ISDIR(now->mode) &&
           ((known->second == ROW_APPLIED && known->entry.changed == now->changed) ||
            (scan->follows_apply && known->entry.mode != now->mode));
}

static bool needs_seal(const struct scan *scan, const struct row *known, const struct entry *now, bool is_opaque)
{
    return scan->follows_apply && !scan->store->is_copy && known && S_ISDIR(now->mode) &&
           (is_opaque || !S_ISDIR(known->entry.mode));
}

/* Once what lies below the path has been visited. */
static void compare(struct scan *scan, const char *path, const struct entry *staged, const struct entry *now,
                    struct above above, bool may_prune)
{
    const struct row *known = rows_find(&scan->known, path);
    bool is_folder = S_ISDIR(staged->mode);
    bool is_as_recorded = staged->mode && is_untouched(known, staged);
    if (is_as_recorded && !is_folder && !scan->prunes) {
        list_add(scan->arena, &scan->record, *known);
    } else if (is_same(scan, path, staged, now)) {
        int64_t second = has_applied_mode(scan, known, now) ? ROW_APPLIED : staged->changed;
        if (!(may_prune && prune(scan, path, is_folder)) && now->mode)
            list_add(scan->arena, &scan->record, (struct row){path, *now, .second = second});
    } else if (is_as_recorded && !entry_equal(now, &known->entry)) {
        /* Only the user has changed it. If neither seems to have, the command wrote through a mapping. */
        if (!(may_prune && prune(scan, path, is_folder)))
            list_add(scan->arena, &scan->record, *known);
    } else {
        note_change(scan, path, staged, now, above);
    }
}

static bool visit_folder(struct scan *scan, const char *path, bool is_in_workspace, struct above above);

static bool visit(struct scan *scan, const char *path, struct above above)
{
    struct entry staged;
    struct entry now;
    if (!entry_read(scan->layer, path, &staged) || !entry_read(scan->store->workspace, path, &now))
        return fail_errno(scan->error, "cannot look at %s", path);
    const struct row *known = rows_find(&scan->known, path);
    bool is_users_own = (scan->store->is_copy || above.is_sealed) && !known && !above.is_deleted;
    if (!staged.mode && (!above.hides || is_users_own))
        return true;
    if (staged.mode && !is_applicable_type(staged.mode) && (staged.mode & S_IFMT) == (now.mode & S_IFMT))
        return true;
    /* A whiteout, or a socket or FIFO. */
    bool is_whiteout = S_ISCHR(staged.mode);
    if (!is_applicable_type(staged.mode))
        staged = (struct entry){0};
    if (!staged.mode && is_applied_deletion(known)) {
        if (above.hides || !prune(scan, path, false))
            list_add(scan->arena, &scan->record, *known);
        return true;
    }

    bool is_folder = S_ISDIR(staged.mode);
    bool is_opaque = is_folder && has_mark(scan, path, OPAQUE_MARK, 'y');
    if (is_folder && !above.hides && needs_seal(scan, known, &now, is_opaque) &&
        !(is_opaque = seal_folder(scan->layer, path)))
        return fail_errno(scan->error, "cannot mark %s in the stage", path);
    bool is_sealed = is_opaque && has_mark(scan, path, SEAL_MARK, 'y');
    if (is_sealed)
        list_add(scan->arena, &scan->sealed, path);
    struct above below = {
        .depth = above.depth + 1,
        .hides = above.hides || is_opaque || !is_folder,
        .is_sealed = above.is_sealed || is_sealed,
        .is_deleted = !is_folder,
        .was_moved = above.was_moved ||
                     (is_recent(scan, &now) && now.changed != now.modified && !has_applied_mode(scan, known, &now)),
        .was_written = now.mode ? is_recent(scan, &now) : above.was_written,
    };
    if ((is_folder || S_ISDIR(now.mode)) && !visit_folder(scan, path, S_ISDIR(now.mode), below))
        return false;
    compare(scan, path, &staged, &now, above, !above.hides && !is_opaque && (staged.mode || is_whiteout));
    return true;
}

static bool visit_folder(struct scan *scan, const char *path, bool is_in_workspace, struct above above)
{
    if (above.depth > DEPTH_LIMIT)
        return fail(scan->error, ERROR_UNSUPPORTED, "the stage has folders more than %d deep", DEPTH_LIMIT);
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (!above.is_deleted && !entry_list(&arena, scan->layer, path, &names) && errno != ENOENT) {
        error_set_errno(scan->error, "cannot list %s in the stage", path);
        error_hint(scan->error, "make it readable: it is in %s/" STAGE_LAYER, scan->store->path);
        return false;
    }
    if (above.hides && is_in_workspace && !entry_list(&arena, scan->store->workspace, path, &names) &&
        !(scan->store->is_copy && !above.is_deleted && errno == EACCES))
        return fail_errno(scan->error, "cannot list %s", path);
    struct rows sorted = {0};
    list_each (name, &names)
        list_add(&arena, &sorted, (struct row){.path = *name});
    rows_sort(&sorted);
    list_each (row, &sorted) {
        if (row > sorted.items && text_equal(row->path, row[-1].path))
            continue;
        const char *below = entry_path(scan->arena, path, row->path);
        if (!arena_check(scan->arena, scan->error) || !visit(scan, below, above))
            return false;
    }
    return arena_check(&arena, scan->error);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

static void mark_deleted_by_user(struct scan *scan, const char *path)
{
    struct change key = {.path = path};
    struct change *change = bsearch(&key, scan->changes.items, scan->changes.count, sizeof key, by_path);
    struct row *row = (struct row *)rows_find(&scan->record, path);
    if (change && row)
        row->first = change->is_stale = true;
}

static bool run_scan(struct scan *scan)
{
    const struct store *store = scan->store;
    struct entry top;
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    if (!store->since)
        return true;
    if (layer < 0 || !entry_read(store->workspace, "", &top))
        return fail_errno(scan->error, "cannot open %s/" STAGE_LAYER, store->path);
    scan->layer = layer;
    file_index_stop(store->file_index);
    if (!rows_read(scan->arena, store->folder, STAGE_RECORD, &scan->known, scan->error))
        return false;
    rows_sort(&scan->known);
    if (!visit_folder(scan, "", true, (struct above){.hides = store->is_copy, .was_written = is_recent(scan, &top)}) ||
        !arena_check(scan->arena, scan->error))
        return false;
    rows_sort(&scan->record);
    if (!scan->changes.count)
        return true;
    qsort(scan->changes.items, scan->changes.count, sizeof *scan->changes.items, by_path);
    list_each (path, &scan->orphans)
        if (!scan->may_have_renamed)
            mark_deleted_by_user(scan, *path);
    return true;
}

static bool equals_saved_index(struct arena *arena, const struct store *store, int root, const char *path)
{
    const char *git = store_git_folder(store);
    auto_close int staged = entry_open(store->folder, entry_path(arena, STAGE_LAYER, git), O_PATH | O_DIRECTORY);
    auto_close int real = entry_open(store->workspace, git, O_PATH | O_DIRECTORY);
    auto_close int saved = entry_open(store->folder, STAGE_INDEX, O_RDONLY | O_NONBLOCK);
    auto_close int other = entry_open(root, path, O_RDONLY | O_NONBLOCK);
    return git_index_equal(&(struct git_index){saved, {real, staged}}, &(struct git_index){other, {real, staged}});
}

/* `git status` rewrites the index, inside and outside. A side that only did that gives way to the other. */
static void resolve_refreshed_index(const struct store *store, struct changes *changes)
{
    struct arena *arena = store->arena;
    const char *path = store_git_index(arena, store);
    struct change *index = NULL;
    bool is_only_change = true;
    list_each (change, changes) {
        if (text_equal(change->path, path) && change->is_stale)
            index = change;
        else if (store->checkout || entry_within(change->path, ".git"))
            is_only_change = false;
    }
    if (!index)
        return;
    struct entry now;
    bool has_original = faccessat(store->folder, STAGE_INDEX, F_OK, 0) == 0;
    if (has_original ? equals_saved_index(arena, store, store->folder, entry_path(arena, STAGE_LAYER, path))
                     : is_only_change) {
        memmove(index, index + 1, (size_t)(changes->items + --changes->count - index) * sizeof *index);
    } else if (entry_read(store->workspace, path, &now) && equals_saved_index(arena, store, store->workspace, path)) {
        index->before = now;
        index->is_stale = false;
    }
}

bool scan_changes(const struct store *store, struct changes *changes, cordon_error **error)
{
    struct scan scan = {store, store->arena, .error = error};
    if (!run_scan(&scan))
        return false;
    *changes = scan.changes;
    resolve_refreshed_index(store, changes);
    return true;
}

static bool write_record(struct scan *scan)
{
    return arena_check(scan->arena, scan->error) &&
           (!(scan->record.count + scan->known.count) ||
            rows_write(scan->store->folder, STAGE_RECORD, &scan->record, scan->error));
}

bool scan_settle(const struct store *store, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct scan scan = {store, &arena, .prunes = !store->is_copy, .error = error};
    struct scan again = scan;
    if (!run_scan(&scan) || !write_record(&scan))
        return false;
    auto_close int layer = scan.sealed.count ? entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY) : -1;
    bool has_lifted = false;
    list_each (path, &scan.sealed)
        has_lifted |= seal_lift(layer, *path, &scan.changes);
    return !has_lifted || (run_scan(&again) && write_record(&again));
}

/* Without a row, a path that the apply deleted would count as deleted by the user when the command makes it again. */
static void keep_deletions(struct scan *scan)
{
    struct rows kept = {0};
    struct entry now;
    list_each (row, &scan->known)
        if (!rows_find(&scan->record, row->path) &&
            (is_applied_deletion(row) ||
             (row->entry.mode && entry_read(scan->store->workspace, row->path, &now) && !now.mode)))
            list_add(scan->arena, &kept, (struct row){row->path, .second = ROW_APPLIED});
    list_each (row, &kept)
        list_add(scan->arena, &scan->record, *row);
}

bool scan_record(const struct store *store, bool follows_apply, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct scan scan = {store, &arena, .follows_apply = follows_apply, .error = error};
    if (!run_scan(&scan))
        return false;
    keep_deletions(&scan);
    return write_record(&scan);
}

bool scan_add_protected(const struct store *store, struct strings *protected, cordon_error **error)
{
    struct rows rows = {0};
    if (!rows_read(store->arena, store->folder, STAGE_PROTECTED, &rows, error))
        return false;
    list_each (row, &rows)
        list_add(store->arena, protected, row->path);
    return arena_check(store->arena, error);
}

struct rows scan_written_paths(struct arena *arena, const struct changes *changes)
{
    struct rows paths = {0};
    list_each (change, changes)
        if (change->mode)
            list_add(arena, &paths, (struct row){.path = change->path});
    return paths;
}
