#include "http/e2b/watched_tree.h"

#include "base/path.h"
#include "base/text.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#define FOLDER_LIMIT 50000
#define ENTRIES_PER_STEP 1024
#define EVENTS_PER_STEP 20000

struct watched_folder {
    int watch;
    char *path;
    bool is_new; /* it was made while watched, so what it holds is news too */
};

struct pass {
    struct watched_tree *tree;
    json_object *events;
    struct owner_names owners;
    struct arena arena;
    size_t looks;
};

static int compare_watch(const void *watch, const void *folder)
{
    return *(const int *)watch - ((const struct watched_folder *)folder)->watch;
}

static struct watched_folder *find_folder(const struct watched_tree *tree, int watch)
{
    return tree->count ? bsearch(&watch, tree->folders, tree->count, sizeof *tree->folders, compare_watch) : NULL;
}

static void drop_folder(struct watched_tree *tree, size_t index)
{
    free(tree->folders[index].path);
    memmove(tree->folders + index, tree->folders + index + 1, (--tree->count - index) * sizeof *tree->folders);
    tree->scanned -= index < tree->scanned;
}

/* The kernel numbers watches upwards. */
static bool add_folder(struct watched_tree *tree, const char *path, bool is_new, cordon_error **error)
{
    int watch = 0;
    if (tree->count == FOLDER_LIMIT)
        return fail_with_hint(error, ERROR_EXCEEDED, "watch a smaller tree", "it has more than %d folders",
                              FOLDER_LIMIT);
    if (!link_file_watch(tree->helper, path, &watch, error)) {
        if ((*error)->number != ENOSPC)
            return false;
        error_clear(error);
        return fail_with_hint(error, ERROR_EXCEEDED, "raise the sysctl fs.inotify.max_user_watches",
                              "the kernel allows no more watched folders");
    }
    if (find_folder(tree, watch))
        return true;
    struct watched_folder *folders = reallocarray(tree->folders, tree->count + 1, sizeof *folders);
    if (!folders)
        return fail_no_memory(error);
    tree->folders = folders;
    folders[tree->count] = (struct watched_folder){watch, strdup(path), is_new};
    if (!folders[tree->count].path)
        return fail_no_memory(error);
    tree->count++;
    return true;
}

bool watched_tree_open(struct watched_tree *tree, cordon_error **error)
{
    bool is_open = add_folder(tree, tree->root, false, error);
    tree->scanned = tree->is_recursive ? 0 : tree->count;
    return is_open;
}

static bool forgive(bool succeeded, cordon_error **error)
{
    if (!succeeded && entry_may_be_skipped(*error))
        error_clear(error);
    return !*error;
}

static bool tell(struct pass *step, const char *type, const char *path, cordon_error **error)
{
    const char *name = path_below(path, step->tree->root);
    bool failed = false;
    if (json_length(step->events) == EVENTS_PER_STEP)
        return fail_with_hint(error, ERROR_EXCEEDED, "watch again", "too many files changed at once");
    json_object *event = json_put_object(&failed, step->events, NULL);
    json_put_text(&failed, event, "name", name && *name ? name : ".");
    json_put_text(&failed, event, "type", arena_format(&step->arena, "EVENT_TYPE_%s", type));
    if (step->tree->has_entries && !text_equal(type, "REMOVE") && !text_equal(type, "RENAME")) {
        json_object *entry = entry_describe(step->tree->helper, &step->owners, path, NULL, error);
        if (entry)
            json_put(&failed, event, "entry", entry);
        else if (!forgive(false, error))
            return false;
    }
    return !failed || fail_no_memory(error);
}

static bool is_draft(const char *name)
{
    const char *id = text_after(name, DRAFT_PREFIX);
    return id && strlen(id) == DRAFT_ID_LENGTH && strspn(id, "0123456789abcdef") == DRAFT_ID_LENGTH;
}

/* Whatever was put in a new folder before its watch began would otherwise go unseen. */
static bool scan(struct pass *step, struct watched_folder folder, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct link *helper = step->tree->helper;
    struct strings names = {0};
    if (!entry_read_names(helper, folder.path, &arena, &names, error))
        return forgive(false, error);
    step->looks += names.count + 1;
    list_each (name, &names) {
        auto_arena struct arena scratch = {0};
        const char *path = path_join(&scratch, folder.path, *name);
        struct file_entry entry;
        bool is_done = is_draft(*name) ||
                       (link_file_describe(helper, path, &scratch, &entry, error) &&
                        (!folder.is_new || (tell(step, "CREATE", path, error) && (!S_ISREG(entry.mode) || !entry.size ||
                                                                                  tell(step, "WRITE", path, error)))) &&
                        (!S_ISDIR(entry.mode) || add_folder(step->tree, path, folder.is_new, error)));
        if (!forgive(is_done, error))
            return false;
    }
    return true;
}

static bool forget_below(struct watched_tree *tree, const char *path, cordon_error **error)
{
    for (size_t i = tree->count; i-- > 0;) {
        if (!path_within(tree->folders[i].path, path))
            continue;
        if (!link_file_unwatch(tree->helper, tree->folders[i].watch, error))
            return false;
        drop_folder(tree, i);
    }
    return true;
}

/* An upload is written as a draft, which is then renamed. It is told as what it did to the file. */
static void follow_draft(struct watched_tree *tree, const struct file_change *change)
{
    if (change->mask & IN_ATTRIB)
        text_format(tree->replacement, sizeof tree->replacement, "%s", change->name);
    if (change->mask & IN_MOVED_FROM) {
        tree->draft_cookie = change->cookie;
        tree->draft_replaces = !(change->mask & IN_ISDIR) && text_equal(tree->replacement, change->name);
    }
}

static bool translate(struct pass *step, const struct file_change *change, cordon_error **error)
{
    struct watched_tree *tree = step->tree;
    const struct watched_folder *folder = find_folder(tree, change->watch);
    uint32_t mask = change->mask;
    if (mask & IN_Q_OVERFLOW)
        return fail_with_hint(error, ERROR_EXCEEDED, "watch again", "files changed too fast, and events were lost");
    if (folder && (mask & IN_IGNORED))
        drop_folder(tree, (size_t)(folder - tree->folders));
    /* A folder's parent reports what happens to the folder itself. */
    if (!folder || (mask & (IN_IGNORED | IN_UNMOUNT)) || (!*change->name && !text_equal(folder->path, tree->root)))
        return true;
    if (is_draft(change->name)) {
        follow_draft(tree, change);
        return true;
    }
    const char *path = path_join(&step->arena, folder->path, change->name);
    if ((mask & IN_MOVED_TO) && !(mask & IN_ISDIR) && change->cookie == tree->draft_cookie)
        return (tree->draft_replaces || (tell(step, "CREATE", path, error) && tell(step, "CHMOD", path, error))) &&
               tell(step, "WRITE", path, error);
    if (tree->is_recursive && (mask & IN_ISDIR)) {
        if ((mask & IN_MOVED_FROM) && !forget_below(tree, path, error))
            return false;
        if ((mask & (IN_CREATE | IN_MOVED_TO)) && !forgive(add_folder(tree, path, mask & IN_CREATE, error), error))
            return false;
    }
    const char *type = mask & (IN_CREATE | IN_MOVED_TO)        ? "CREATE"
                       : mask & (IN_DELETE | IN_DELETE_SELF)   ? "REMOVE"
                       : mask & (IN_MOVED_FROM | IN_MOVE_SELF) ? "RENAME"
                       : mask & IN_ATTRIB                      ? "CHMOD"
                                                               : "WRITE";
    return tell(step, type, path, error);
}

static bool advance(struct pass *step, bool *has_more, cordon_error **error)
{
    struct watched_tree *tree = step->tree;
    for (*has_more = true; *has_more && step->looks < ENTRIES_PER_STEP;) {
        if (tree->scanned < tree->count) {
            if (!scan(step, tree->folders[tree->scanned++], error))
                return false;
            continue;
        }
        struct file_changes changes = {0};
        if (!link_file_changes(tree->helper, &step->arena, &changes, error))
            return false;
        list_each (change, &changes)
            if (!translate(step, change, error))
                return false;
        step->looks += changes.count;
        *has_more = changes.count > 0;
    }
    return arena_check(&step->arena, error);
}

bool watched_tree_step(struct watched_tree *tree, json_object *events, bool *has_more, cordon_error **error)
{
    struct pass step = {.tree = tree, .events = events};
    bool is_done = advance(&step, has_more, error);
    owner_names_free(&step.owners);
    arena_free(&step.arena);
    return is_done;
}

void watched_tree_free(struct watched_tree *tree)
{
    while (tree->count)
        drop_folder(tree, tree->count - 1);
    free(take(tree->folders));
}
