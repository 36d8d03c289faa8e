/*
 * An apply has two phases. The first writes each new file beside its place under a temporary name, and can be undone.
 * Renaming the journal commits it. The second only removes, makes folders and renames, and can be repeated. A journal
 * row holds the entry as it was, the new mode, and the length of the path of the folder that holds the temporary file.
 * The first row's path is the random part of the temporary names.
 */
#include "storage/apply.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "storage/relocate.h"
#include "storage/rows.h"

#include <fcntl.h>
#include <stdio.h>

#define PREPARING "preparing"
#define COMMITTED "journal"
/* The type in the row of a new folder that is renamed into place as a file is, with all that it holds. */
#define WHOLE_FOLDER S_IFMT

struct journal {
    struct arena arena;
    int workspace, folder;
    struct rows rows;
    bool is_undoable; /* it may have temporary files, and is not committed */
    cordon_error **error;
};

static void journal_free(struct journal *journal)
{
    arena_free(&journal->arena);
}

bool apply_is_protected(const struct strings *protected, const struct change *change)
{
    list_each (path, protected)
        if (entry_within(change->path, *path) ||
            ((S_ISLNK(change->mode) || change->is_whole) && entry_within(*path, change->path)))
            return true;
    return false;
}

static bool is_plain_path(const char *path)
{
    for (;; path++) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length;
        if (!*path)
            return true;
    }
}

static bool check(const struct application *application, const struct change *change, cordon_error **error)
{
    mode_t mode = change->mode;
    if (!is_plain_path(change->path) || (mode && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)))
        return fail(error, ERROR_INVALID, "'%s' is not a file, folder or link in the workspace", change->path);
    if (apply_is_protected(&application->protected, change))
        return fail_with_hint(error, ERROR_DENIED, "apply the other paths by name",
                              "%s is protected, so nothing was applied", change->path);
    struct entry now;
    if (!entry_read(application->workspace, change->path, &now))
        return fail_errno(error, "cannot look at %s", change->path);
    if (!change->is_stale && entry_equal(&now, &change->before))
        return true;
    if (application->is_copy)
        return fail_with_hint(error, ERROR_DENIED, "copy again to replace it, or copy into a new folder",
                              "%s changed on the host during the copy, so nothing was copied", change->path);
    return fail_with_hint(error, ERROR_DENIED,
                          "apply the other paths by name, and merge that one by hand from 'cordon diff'; "
                          "or discard the stage and run again",
                          "%s has changed in the workspace since the command saw it, so nothing was applied",
                          change->path);
}

/* A folder that is to go may hold only what goes with it. */
static bool check_emptied(int workspace, const struct rows *steps, const struct row *row, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (!S_ISDIR(row->entry.mode) || S_ISDIR((mode_t)row->first))
        return true;
    if (!entry_list(&arena, workspace, row->path, &names) && errno != EACCES)
        return fail_errno(error, "cannot list %s", row->path);
    list_each (name, &names)
        if (!rows_find(steps, entry_path(&arena, row->path, *name)))
            return arena_check(&arena, error) &&
                   fail_with_hint(error, ERROR_DENIED, "move it out of that folder, and apply again",
                                  "%s/%s is new in a folder that the command removed, so nothing was applied",
                                  row->path, *name);
    return arena_check(&arena, error);
}

static bool is_whole_folder(const struct row *row)
{
    return (row->first & S_IFMT) == WHOLE_FOLDER;
}

static bool has_temporary(const struct row *row)
{
    return row->first && !S_ISDIR((mode_t)row->first);
}

static int open_temporary_folder(struct journal *journal, const struct row *row, char name[static 64])
{
    text_format(name, 64, ".cordon-%s-%zu", journal->rows.items[0].path, (size_t)(row - journal->rows.items));
    auto_free char *folder = strndup(row->path, (size_t)row->second);
    return folder ? entry_open(journal->workspace, folder, O_PATH | O_DIRECTORY) : -1;
}

/* Finds the deepest folder above the row that exists. Those between must be among the changes. */
static bool place_temporary(struct journal *journal, const struct rows *all, struct row *row)
{
    auto_free char *folder = strdup(row->path);
    if (!folder)
        return fail_no_memory(journal->error);
    for (;;) {
        char *slash = strrchr(folder, '/');
        *(slash ? slash : folder) = '\0';
        const struct row *above = rows_find(all, folder);
        if (above && row->first && !S_ISDIR((mode_t)above->first))
            return fail(journal->error, ERROR_INVALID, "%s would lie in no folder, so nothing was applied", row->path);
        auto_close int fd = entry_open(journal->workspace, folder, O_PATH | O_DIRECTORY);
        row->second = (int64_t)strlen(folder);
        if (fd >= 0 && (faccessat(fd, ".", W_OK, AT_EACCESS) == 0 || (above && !has_temporary(row)) ||
                        (S_ISDIR(row->entry.mode) && S_ISDIR((mode_t)row->first))))
            return true;
        if (!above && (fd >= 0 || !slash))
            return fail_errno(journal->error, "nothing was applied, since the folder of %s cannot be written",
                              row->path);
        if (!above)
            return fail(journal->error, ERROR_DENIED,
                        "%s is no longer a folder in the workspace, so nothing was applied", folder);
    }
}

/* Root's apply leaves files with the owner that they had, or with that of their folder. */
static bool give_owner(int workspace, const char *path, int folder, const char *name)
{
    if (geteuid() != 0)
        return true;
    struct stat status;
    auto_close int old = entry_open(workspace, path, O_PATH | O_NOFOLLOW);
    return fstat(old >= 0 ? old : folder, &status) == 0 &&
           (fchownat(folder, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) == 0 || errno == EPERM ||
            errno == EINVAL);
}

static bool share_folder(const struct row *one, const struct row *other)
{
    return one->second == other->second && strncmp(one->path, other->path, (size_t)one->second) == 0;
}

static bool write_temporary(const struct application *application, const struct row *row, int folder, const char *name,
                            bool can_rename)
{
    int files = application->files;
    if (is_whole_folder(row))
        return relocate_folder(files, row->path, folder, name, can_rename);
    return ((can_rename && renameat(files, row->path, folder, name) == 0) ||
            entry_copy_even_unreadable(files, row->path, (mode_t)row->first, folder, name)) &&
           give_owner(application->workspace, row->path, folder, name);
}

static bool write_temporary_files(struct journal *journal, const struct application *application)
{
    const struct row *previous = NULL;
    bool can_rename = false;
    list_each (row, &journal->rows) {
        char name[64];
        if (!has_temporary(row))
            continue;
        auto_close int folder = open_temporary_folder(journal, row, name);
        if (application->may_move && !(previous && share_folder(previous, row)))
            can_rename = relocate_can_rename(application->files, folder);
        previous = row;
        if (folder < 0 || !write_temporary(application, row, folder, name, can_rename))
            return fail_errno(journal->error, "nothing was applied, since %s cannot be copied", row->path);
    }
    return true;
}

static void remove_temporary_files(struct journal *journal)
{
    list_each (row, &journal->rows) {
        char name[64];
        auto_close int folder = has_temporary(row) ? open_temporary_folder(journal, row, name) : -1;
        if (folder >= 0 && is_whole_folder(row))
            tree_remove(folder, name);
        else if (folder >= 0)
            unlinkat(folder, name, 0);
    }
}

static void undo(struct journal *journal)
{
    remove_temporary_files(journal);
    unlinkat(journal->folder, PREPARING, 0);
}

/* Removing one name of a file moves the change time of its other names. */
static bool check_untouched(struct journal *journal, const struct row *row, struct entry now)
{
    now.changed = row->entry.changed;
    return !now.mode || entry_equal(&now, &row->entry) ||
           fail_with_hint(journal->error, ERROR_DENIED, "move it out of the way, and apply again",
                          "%s was changed while an apply was unfinished", row->path);
}

static bool remove_old(struct journal *journal, const struct row *row)
{
    struct entry now;
    bool was_folder = S_ISDIR(row->entry.mode);
    if (!row->entry.mode || (row->first && was_folder == S_ISDIR((mode_t)row->first)))
        return true;
    if (!entry_read(journal->workspace, row->path, &now))
        return false;
    if (!now.mode || S_ISDIR(now.mode) != was_folder)
        return true;
    const char *name;
    auto_close int parent = entry_open_parent(journal->workspace, row->path, &name);
    /* A folder stays if the user has put something in it since the commit. */
    return parent >= 0 && (was_folder || check_untouched(journal, row, now)) &&
           (unlinkat(parent, name, was_folder ? AT_REMOVEDIR : 0) == 0 || (errno == ENOTEMPTY && !row->first));
}

static bool put_new(struct journal *journal, const struct row *row)
{
    if (!row->first)
        return true;
    const char *name;
    auto_close int parent = entry_open_parent(journal->workspace, row->path, &name);
    if (parent < 0)
        return false;
    if (!has_temporary(row))
        return mkdirat(parent, name, 0700) == 0 ? give_owner(parent, "", parent, name) : errno == EEXIST;

    char temporary[64];
    struct entry waiting;
    struct entry now;
    auto_close int folder = open_temporary_folder(journal, row, temporary);
    if (folder < 0 || !entry_read(folder, temporary, &waiting) || !entry_read(parent, name, &now))
        return false;
    return !waiting.mode || (check_untouched(journal, row, now) && renameat(folder, temporary, parent, name) == 0);
}

/* A folder keeps the setgid bit that it has, or inherited. */
static bool set_folder_mode(struct journal *journal, const char *path, mode_t mode)
{
    struct stat status;
    char through[64];
    auto_close int fd = entry_open(journal->workspace, path, O_PATH | O_DIRECTORY);
    return fd >= 0 && fstat(fd, &status) == 0 && text_format(through, sizeof through, "/proc/thread-self/fd/%d", fd) &&
           chmod(through, (mode & ENTRY_PERMISSIONS) | (status.st_mode & S_ISGID)) == 0;
}

static bool open_folder_up(struct journal *journal, const struct row *row)
{
    if (S_ISDIR(row->entry.mode) && (row->entry.mode & S_IRWXU) != S_IRWXU)
        set_folder_mode(journal, row->path, row->entry.mode | S_IRWXU);
    return true;
}

static bool close_folder(struct journal *journal, const struct row *row)
{
    return !S_ISDIR((mode_t)row->first) || set_folder_mode(journal, row->path, (mode_t)row->first);
}

static bool flush(struct journal *journal)
{
    auto_close int fd = entry_open(journal->workspace, "", O_RDONLY | O_DIRECTORY);
    return (fd >= 0 && syncfs(fd) == 0) || fail_errno(journal->error, "cannot write the workspace to disk");
}

static bool finish(struct journal *journal)
{
    static const struct {
        bool (*step)(struct journal *, const struct row *);
        bool is_deepest_first;
    } passes[] = {{open_folder_up, false}, {remove_old, true}, {put_new, false}, {close_folder, true}};
    for (size_t pass = 0; pass < COUNT_OF(passes); pass++) {
        for (size_t i = 1; i < journal->rows.count; i++) {
            const struct row *row = &journal->rows.items[passes[pass].is_deepest_first ? journal->rows.count - i : i];
            if (passes[pass].step(journal, row))
                continue;
            error_set_errno(journal->error, "the apply stopped at %s", row->path);
            error_hint(journal->error,
                       "nothing is lost: mend that, and the next apply or `cordon gc` finishes this one");
            return false;
        }
    }
    return flush(journal) &&
           (unlinkat(journal->folder, COMMITTED, 0) == 0 || fail_errno(journal->error, "cannot remove the journal"));
}

static bool check_all(const struct application *application, const struct rows *steps, cordon_error **error)
{
    list_each (change, &application->changes)
        if (!check(application, change, error))
            return false;
    list_each (row, steps)
        if (!check_emptied(application->workspace, steps, row, error))
            return false;
    return true;
}

static struct rows steps_of(const struct journal *journal)
{
    return (struct rows){journal->rows.items + 1, .count = journal->rows.count - 1};
}

static bool prepare(struct journal *journal, const struct application *application)
{
    char id[17];
    if (!text_random(id, sizeof id))
        return fail_errno(journal->error, "cannot make an id");
    list_add(&journal->arena, &journal->rows, (struct row){.path = arena_copy(&journal->arena, id)});
    list_each (change, &application->changes)
        list_add(
            &journal->arena, &journal->rows,
            (struct row){change->path, change->before, .first = change->mode | (change->is_whole ? WHOLE_FOLDER : 0)});
    if (!arena_check(&journal->arena, journal->error))
        return false;
    struct rows steps = steps_of(journal);
    rows_sort(&steps);
    if (!check_all(application, &steps, journal->error))
        return false;
    list_each (row, &steps)
        if (!place_temporary(journal, &steps, row))
            return false;
    journal->is_undoable = true;
    return rows_write(journal->folder, PREPARING, &journal->rows, journal->error) &&
           write_temporary_files(journal, application) && flush(journal);
}

/* Copying takes time, so the workspace is checked again. */
static bool check_again(struct journal *journal, const struct application *application)
{
    struct rows steps = steps_of(journal);
    return check_all(application, &steps, journal->error);
}

static bool commit(struct journal *journal, const struct application *application)
{
    (void)application;
    if (renameat(journal->folder, PREPARING, journal->folder, COMMITTED) != 0)
        return fail_errno(journal->error, "nothing was applied, since the journal cannot be written");
    journal->is_undoable = false;
    return (fsync(journal->folder) == 0 || fail_errno(journal->error, "cannot write the journal")) && finish(journal);
}

bool apply_together(struct application *applications, size_t count, cordon_error **error)
{
    static bool (*const phases[])(struct journal *, const struct application *) = {prepare, check_again, commit};
    auto_free struct journal *journals = calloc(count, sizeof *journals);
    if (!journals)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++)
        journals[i] =
            (struct journal){.workspace = applications[i].workspace, .folder = applications[i].journal, .error = error};
    bool is_applied = true;
    for (size_t phase = 0; phase < COUNT_OF(phases); phase++) {
        for (size_t i = 0; is_applied && i < count; i++) {
            is_applied = !applications[i].changes.count || phases[phase](&journals[i], &applications[i]);
            if (!is_applied && applications[i].name)
                error_prefix(error, "in %s", applications[i].name);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (journals[i].is_undoable)
            undo(&journals[i]);
        journal_free(&journals[i]);
    }
    return is_applied;
}

bool apply_changes(struct application *application, cordon_error **error)
{
    return apply_together(application, 1, error);
}

bool apply_is_unfinished(int journal)
{
    return faccessat(journal, COMMITTED, F_OK, 0) == 0;
}

static bool read_journal(struct arena *arena, int journal, struct rows *rows, cordon_error **error)
{
    return rows_read(arena, journal, apply_is_unfinished(journal) ? COMMITTED : PREPARING, rows, error);
}

bool apply_resume(int workspace, int journal, cordon_error **error)
{
    __attribute__((cleanup(journal_free))) struct journal found = {
        .workspace = workspace, .folder = journal, .error = error};
    if (!read_journal(&found.arena, journal, &found.rows, error))
        return false;
    if (apply_is_unfinished(journal))
        return finish(&found);
    undo(&found);
    return true;
}

bool apply_repeat(int workspace, int files, int journal, cordon_error **error)
{
    __attribute__((cleanup(journal_free))) struct journal found = {.workspace = workspace, .folder = journal};
    struct application application = {workspace, files, .journal = journal};
    if (!read_journal(&found.arena, journal, &found.rows, error))
        return false;
    for (size_t i = 1; i < found.rows.count; i++) {
        const struct row *row = &found.rows.items[i];
        list_add(&found.arena, &application.changes,
                 (struct change){row->path, row->entry, .mode = (mode_t)row->first});
    }
    /* The old journal stays until the new one replaces it, in case this is cut short too. */
    remove_temporary_files(&found);
    bool is_applied = arena_check(&found.arena, error) && apply_changes(&application, error);
    unlinkat(journal, PREPARING, 0);
    return is_applied;
}

void apply_abandon(int workspace, int journal)
{
    __attribute__((cleanup(journal_free))) struct journal found = {.workspace = workspace, .folder = journal};
    if (read_journal(&found.arena, journal, &found.rows, NULL))
        undo(&found);
}

bool apply_read_paths(struct arena *arena, int journal, struct rows *paths, cordon_error **error)
{
    struct rows rows = {0};
    if (!read_journal(arena, journal, &rows, error))
        return false;
    for (size_t i = 1; i < rows.count; i++)
        list_add(arena, paths, rows.items[i]);
    rows_sort(paths);
    return arena_check(arena, error);
}
