/*
 * The ignore files are read here, as the command sees them, and libgit2 matches their patterns. It opens no repository,
 * so nothing that the stage holds can configure it. All patterns go into one list, each tied to its file's folder.
 */
#include "storage/ignore.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "facts/git_index.h"
#include "storage/libgit2.h"

#include <fcntl.h>

#define PATTERN_LIMIT 20000
#define RULES_LIMIT ((size_t)64 << 20)
/* Plain characters to git. Unless they are escaped, libgit2 cuts a pattern short at them, or reads on for ever. */
#define BLANKS "\t\v\f"

struct marker {
    const struct store *store;
    struct arena *arena;
    struct changes *changes;
    int layer;
    const char *excludes;
    const char *prefix; /* the workspace's path in its repository */
    struct ignore_list *list;
    size_t pattern_count;
    cordon_error **error;
};

static void put_pattern(struct buffer *rules, const char *folder, const char *pattern, size_t length)
{
    for (const char *at = folder; *at; at++)
        buffer_format(rules, "%s%s%c", at == folder ? "/" : "", strchr("*?[\\" BLANKS, *at) ? "\\" : "", *at);
    buffer_append_text(rules, pattern[0] == '/' ? "" : memchr(pattern, '/', length - 1) ? "/" : "/**/");
    bool is_escaped = false;
    for (size_t i = 0; i < length; i++) {
        if (!is_escaped && strchr(BLANKS, pattern[i]))
            buffer_append_text(rules, "\\");
        buffer_append(rules, pattern + i, 1);
        is_escaped = !is_escaped && pattern[i] == '\\';
    }
    buffer_append_text(rules, "\n");
}

/* libgit2 drops an exception unless it sees which pattern that undoes, so each follows its own opposite. */
static bool add_patterns(struct marker *marker, const char *folder, const char *text)
{
    auto_buffer struct buffer rules = BUFFER_UP_TO(RULES_LIMIT);
    const char *after_mark = text_after(text, "\xef\xbb\xbf");
    for (const char *line = after_mark ? after_mark : text, *next; *line && !strchr(folder, '\n'); line = next) {
        size_t length = strcspn(line, "\n");
        next = line + length + (line[length] != '\0');
        length -= length && line[length - 1] == '\r';
        while (length && line[length - 1] == ' ' && (length == 1 || line[length - 2] != '\\'))
            length--;
        bool is_exception = line[0] == '!';
        const char *pattern = line + is_exception;
        length -= is_exception;
        if (line[0] == '#' || strspn(pattern, "/") >= length)
            continue;
        if (++marker->pattern_count > PATTERN_LIMIT)
            return fail(marker->error, ERROR_EXCEEDED, "the ignore files hold more than %d patterns", PATTERN_LIMIT);
        put_pattern(&rules, folder, pattern, length);
        if (is_exception && buffer_append_text(&rules, "!"))
            put_pattern(&rules, folder, pattern, length);
    }
    if (rules.failed)
        return fail_no_memory(marker->error);
    return !rules.length || libgit2_ignore_add(marker->list, buffer_text(&rules), marker->error);
}

/* As in git, a file that cannot be read ignores nothing. */
static bool add_host_file(struct marker *marker, const char *folder, const char *path)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(GIT_FILE_LIMIT);
    return !path[0] || !file_read(AT_FDCWD, path, &text) || add_patterns(marker, folder, buffer_text(&text));
}

static const char *in_repository(const struct marker *marker, const char *path)
{
    return path[0] ? entry_path(marker->arena, marker->prefix, path) : marker->prefix;
}

/* The first change whose path is not before this one. */
static struct change *first_from(const struct changes *changes, const char *path)
{
    size_t low = 0;
    for (size_t high = changes->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(changes->items[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return changes->items + low;
}

static struct change *find(const struct changes *changes, const char *path)
{
    struct change *change = first_from(changes, path);
    return change < changes->items + changes->count && text_equal(change->path, path) ? change : NULL;
}

/* A part of the list itself. '0' is the character after '/'. */
static struct changes changes_in(const struct marker *marker, const char *folder)
{
    struct change *first = first_from(marker->changes, arena_format(marker->arena, "%s/", folder));
    struct change *end = first_from(marker->changes, arena_format(marker->arena, "%s0", folder));
    return (struct changes){first, .count = end > first ? (size_t)(end - first) : 0};
}

/* A folder that the stage deletes takes its ignore file along, which still says what in it was ignored. */
static bool add_folder_file(struct marker *marker, const char *folder)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(GIT_FILE_LIMIT);
    const char *path = entry_path(marker->arena, folder, ".gitignore");
    const struct change *change = find(marker->changes, path);
    const struct change *around = find(marker->changes, folder);
    bool is_staged = change && !(around && !S_ISDIR(around->mode));
    return !entry_content(is_staged ? marker->layer : marker->store->workspace, path, S_IFREG, &text) ||
           add_patterns(marker, in_repository(marker, folder), buffer_text(&text));
}

struct tracking {
    struct marker *marker;
    const char *top; /* of the index's checkout, in the outermost repository */
};

static void note_tracked(void *context, const char *name)
{
    const struct tracking *tracking = context;
    auto_arena struct arena arena = {0};
    struct marker marker = *tracking->marker;
    marker.arena = &arena;
    const char *path = entry_path(&arena, tracking->top, name);
    if (!entry_within(path, marker.prefix))
        return;
    path += strlen(marker.prefix);
    path += path[0] == '/';
    struct change *change = find(marker.changes, path);
    if (change)
        change->is_tracked = true;
    /* A sparse index lists a whole folder. */
    if (text_ends_with(path, "/")) {
        struct changes below = changes_in(&marker, arena_copy_bytes(&arena, path, strlen(path) - 1));
        list_each (each, &below)
            each->is_tracked = true;
    }
    tracking->marker->arena->failed |= arena.failed;
}

/* The real index decides, so that `git rm --cached` hides nothing. The staged one can only add to it. */
static bool add_repository(struct marker *marker, const char *top, const char *git)
{
    struct arena *arena = marker->arena;
    struct tracking tracking = {marker, top};
    auto_close int folder = open(git, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int index = git_open(folder, "index");
    if (index < 0 ? errno != ENOENT
                  : !git_index_each(&(struct git_index){index, {folder, -1}}, note_tracked, &tracking))
        return fail(marker->error, ERROR_INVALID, "cannot read %s/index, which says what git tracks", git);
    for (const struct store *part = marker->store; part; part = part->git) {
        const char *rest = path_below(git, part->workspace_path);
        auto_close int staged =
            rest ? entry_open(part->folder, entry_path(arena, STAGE_LAYER, rest), O_PATH | O_DIRECTORY) : -1;
        auto_close int staged_index = git_open(staged, "index");
        git_index_each(&(struct git_index){staged_index, {staged, folder}}, note_tracked, &tracking);
    }
    const char *common = git_read_pointer(arena, git, "commondir", "");
    /* The patterns of a repository end where another begins. */
    return add_patterns(marker, top, "!*") && add_host_file(marker, top, marker->excludes) &&
           add_host_file(marker, top, path_join(arena, common ? common : git, "info/exclude"));
}

static bool is_ignored(struct marker *marker, const char *path, bool is_folder)
{
    return libgit2_ignore_matches(
        marker->list, arena_format(marker->arena, "%s%s", in_repository(marker, path), is_folder ? "/" : ""));
}

static bool mark_folder(struct marker *marker, const char *folder, struct changes inside)
{
    struct arena *arena = marker->arena;
    const char *git =
        folder[0] ? git_named_folder(arena, path_join(arena, marker->store->workspace_path, folder)) : NULL;
    if ((git && !add_repository(marker, in_repository(marker, folder), git)) || !add_folder_file(marker, folder))
        return false;
    size_t start = folder[0] ? strlen(folder) + 1 : 0;
    for (size_t i = 0; i < inside.count && !arena->failed;) {
        struct change *change = &inside.items[i];
        size_t length = start + strcspn(change->path + start, "/");
        const char *path = arena_copy_bytes(arena, change->path, length);
        bool is_gits_own = text_equal(path_name(path), ".git");
        if (!change->path[length]) {
            if (!is_gits_own && is_ignored(marker, path, S_ISDIR(change->mode ? change->mode : change->before.mode)))
                change->ignored_at = path;
            i++;
            continue;
        }
        struct changes below = changes_in(marker, path);
        i += below.count;
        if (is_gits_own)
            continue;
        if (is_ignored(marker, path, true)) {
            list_each (each, &below)
                each->ignored_at = path;
        } else if (!mark_folder(marker, path, below)) {
            return false;
        }
    }
    return true;
}

/* git knows no folders, so one that comes or goes follows what it holds. */
static void settle_folder(const struct marker *marker, struct change *folder)
{
    struct changes below = changes_in(marker, folder->path);
    size_t ignored = 0;
    list_each (change, &below)
        ignored += change->ignored_at != NULL;
    bool is_all = ignored == below.count;
    if (folder->mode && !S_ISDIR(folder->mode)) {
        list_each (change, &below)
            change->ignored_at = folder->ignored_at ? change->ignored_at : NULL;
    } else if (folder->mode && !is_all) {
        folder->ignored_at = NULL;
    } else if (ignored && !folder->ignored_at && !(folder->mode && folder->before.mode)) {
        folder->ignored_at = folder->path;
        list_each (change, &below)
            change->ignored_at = is_all ? folder->path : change->ignored_at;
    }
}

/* The workspace may be a folder deep in a checkout. */
static bool add_surroundings(struct marker *marker)
{
    struct arena *arena = marker->arena;
    const char *top = marker->store->workspace_path;
    const char *git = git_named_folder(arena, top);
    while (!git && strlen(top) > 1)
        git = git_named_folder(arena, top = path_parent(arena, top));
    if (!git)
        return add_host_file(marker, "", marker->excludes);
    marker->prefix = path_below(marker->store->workspace_path, top);
    bool is_added = add_repository(marker, "", git);
    for (size_t length = 0; is_added && marker->prefix[length];
         length += 1 + strcspn(marker->prefix + length + 1, "/")) {
        const char *folder = arena_copy_bytes(arena, marker->prefix, length);
        is_added = add_host_file(marker, folder, path_join(arena, top, entry_path(arena, folder, ".gitignore")));
    }
    return is_added;
}

bool ignore_mark(const struct store *store, const char *excludes, struct changes *changes, cordon_error **error)
{
    if (!changes->count)
        return true;
    auto_close int layer = entry_open(store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    struct marker marker = {store, store->arena, changes, layer, excludes, "", libgit2_ignore_new(error), 0, error};
    bool is_marked = marker.list && add_surroundings(&marker) && mark_folder(&marker, "", *changes) &&
                     arena_check(store->arena, error);
    libgit2_ignore_free(marker.list);
    for (size_t i = changes->count; i-- > 0;) {
        struct change *change = &changes->items[i];
        if (!is_marked || change->is_tracked)
            change->ignored_at = NULL;
        if (is_marked && (S_ISDIR(change->mode) || S_ISDIR(change->before.mode)))
            settle_folder(&marker, change);
    }
    return is_marked && arena_check(store->arena, error);
}
