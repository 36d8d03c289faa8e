/*
 * The counterparts lie in the home's outer folder, which no command sees, so none can be swapped for a link. Commands
 * do write in the workspace and in a private folder, so no link is followed there.
 */
#include "storage/private_paths.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "facts/git_index.h"
#include "storage/entry.h"
#include "storage/held_folder.h"
#include "storage/home_store.h"

#include <limits.h>

#define PRIVATE_FILE_LIMIT ((size_t)4 << 20)
#define EXCLUDE_NOTE "# cordon --private\n"

static bool is_folder(const char *name)
{
    return text_ends_with(name, "/");
}

static const char *relative_path(struct arena *arena, const struct policy *policy, const char *name)
{
    const char *rest = path_below(path_join(arena, policy->workspace, name), policy->workspace);
    return rest ? rest : "";
}

/* Root makes things for the owner of the folder that holds them. */
static bool inherit_owner(int fd, int folder)
{
    struct stat owner;
    return geteuid() != 0 || (fstat(folder, &owner) == 0 && fchown(fd, owner.st_uid, owner.st_gid) == 0);
}

static int enter(int folder, const char *name)
{
    bool is_new = mkdirat(folder, name, 0777) == 0;
    auto_close int fd = openat(folder, name, OPEN_FOLDER);
    return fd >= 0 && is_new && !inherit_owner(fd, folder) ? -1 : take_fd(&fd);
}

/* A program that reads JSON rejects an empty file. */
static void make_place(struct arena *arena, const char *workspace, const char *path, bool wants_folder)
{
    struct strings parts = {0};
    strings_split(arena, &parts, path, "/");
    auto_close int folder = open(workspace, OPEN_FOLDER);
    for (size_t i = 0; folder >= 0 && i + !wants_folder < parts.count; i++) {
        auto_close int above = folder;
        folder = enter(above, parts.items[i]);
    }
    if (wants_folder || folder < 0 || !parts.count || arena->failed)
        return;
    auto_close int fd = openat(folder, parts.items[parts.count - 1], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0 && inherit_owner(fd, folder) && text_ends_with(path, ".json"))
        fd_write_all(fd, "{}\n", 3);
}

static bool may_change_workspace(const struct policy *policy)
{
    return policy->access == WORKSPACE_READ_WRITE && !policy->stage && !policy->atomic;
}

void private_paths_prepare(struct arena *arena, const struct policy *policy, const struct features *features)
{
    if (!policy->home || !features->is_isolated || features->is_remote || !may_change_workspace(policy))
        return;
    list_each (name, &policy->private_paths)
        make_place(arena, policy->workspace, relative_path(arena, policy, *name), is_folder(*name));
}

static bool is_tracked(struct arena *arena, const struct facts *facts, const char *path)
{
    if (!facts->git.folder)
        return false;
    struct strings roots = {0};
    list_add(arena, &roots, path);
    auto_close int folder = open(facts->git.folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int index = git_open(folder, "index");
    return git_index_used_roots(arena, &(struct git_index){index, {folder, -1}}, &roots).count != 0;
}

static bool is_same(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_text(a), buffer_text(b), a->length) == 0;
}

/* A command may have closed its counterpart with chmod. */
static bool restore_mode(int entry, const char *name, mode_t mode)
{
    return fchmodat(entry, name, mode, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT;
}

/* The copy follows the workspace's file until a command changes it. It is written in place, since it may be mounted. */
static bool hold_file(const struct home *home, int entry, int workspace, const char *path)
{
    auto_buffer struct buffer theirs = BUFFER_UP_TO(PRIVATE_FILE_LIMIT);
    auto_buffer struct buffer base = BUFFER_UP_TO(PRIVATE_FILE_LIMIT);
    auto_buffer struct buffer ours = BUFFER_UP_TO(PRIVATE_FILE_LIMIT);
    auto_close int source = entry_open(workspace, path, O_RDONLY | O_NONBLOCK);
    if (source < 0 || !file_read_fd(source, &theirs) || !restore_mode(entry, PRIVATE_FILE, 0600))
        return false;
    auto_close int fd = openat(entry, PRIVATE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || (geteuid() == 0 && fchown(fd, home->uid, home->gid) != 0))
        return false;
    file_read(entry, PRIVATE_BASE, &base);
    if (is_same(&theirs, &base) || !file_read_fd(fd, &ours) || !is_same(&ours, &base))
        return true;
    return lseek(fd, 0, SEEK_SET) == 0 && fd_write_all(fd, buffer_text(&theirs), theirs.length) &&
           ftruncate(fd, (off_t)theirs.length) == 0 &&
           file_replace(entry, PRIVATE_BASE, buffer_text(&theirs), theirs.length, 0600);
}

/* The host's own folders there stay in sight. Otherwise git, inside, would prune the worktrees that they are. */
static bool hold_folder(const struct home *home, struct arena *arena, int entry, int workspace, const char *path,
                        struct strings *kept)
{
    if (!folder_make(entry, PRIVATE_FOLDER, 0700) || !restore_mode(entry, PRIVATE_FOLDER, 0700))
        return false;
    auto_close int folder = openat(entry, PRIVATE_FOLDER, OPEN_FOLDER);
    struct strings names = {0};
    if (folder < 0 || (geteuid() == 0 && fchown(folder, home->uid, home->gid) != 0) ||
        !entry_list(arena, workspace, path, &names))
        return false;
    list_each (name, &names) {
        struct entry found;
        if (!entry_read(workspace, entry_path(arena, path, *name), &found) || !S_ISDIR(found.mode))
            continue;
        auto_close int place = enter(folder, *name);
        if (place >= 0)
            list_add(arena, kept, *name);
    }
    return true;
}

static bool hold(const struct home *home, struct arena *arena, const char *workspace, struct private_path *held)
{
    const char *path = held->location.path;
    const char *name = arena_format(arena, HOME_PRIVATE "/%s-%u", fingerprint(arena, path), home->uid);
    if (!folder_make(home->folder, name, 0700))
        return false;
    auto_close int entry = openat(home->folder, name, OPEN_FOLDER);
    auto_close int root = open(workspace, OPEN_FOLDER);
    if (entry < 0 || root < 0 || !folder_claim(entry, PRIVATE_PATH, path))
        return false;
    bool is_file = held->location.kind == LOCATION_FILE;
    held->source = arena_format(arena, "%s/%s/%s", path_parent(arena, home->files_path), name,
                                is_file ? PRIVATE_FILE : PRIVATE_FOLDER);
    return is_file ? hold_file(home, entry, root, path_below(path, workspace))
                   : hold_folder(home, arena, entry, root, path_below(path, workspace), &held->kept);
}

/* A commit would carry a private change of a tracked file to the host. */
static const char *obstacle(struct arena *arena, const struct facts *facts, const struct location *location,
                            const char *name, const char *path)
{
    if (location->links.count)
        return "it leads through a link";
    if (location->kind != (is_folder(name) ? LOCATION_FOLDER : LOCATION_FILE))
        return is_folder(name) ? "it is not a folder" : "it is not a file; a folder's name ends in /";
    return is_tracked(arena, facts, path) ? "git tracks it" : NULL;
}

bool private_paths_hold(const struct home *home, struct arena *arena, const struct policy *policy, struct facts *facts,
                        const struct log *log, cordon_error **error)
{
    if (policy->private_paths.count && !facts->home)
        return fail_with_hint(error, ERROR_INVALID, "add --home NAME", "--private needs a home to keep its files in");
    list_each (name, &policy->private_paths) {
        const char *path = relative_path(arena, policy, *name);
        if (!path[0])
            return fail_with_hint(error, ERROR_INVALID, "name a file or folder in it",
                                  "--private %s does not lie in the workspace", *name);
        struct private_path held = {.location = locate(arena, policy->workspace, path)};
        if (held.location.kind == LOCATION_MISSING && !held.location.links.count)
            continue;
        const char *why = obstacle(arena, facts, &held.location, *name, path);
        if (why)
            log_warning(log, "%s is read-only, and not private, because %s", path, why);
        else if (!hold(home, arena, policy->workspace, &held))
            return fail_errno(error, "cannot keep %s in the home '%s'", path, home->name);
        list_add(arena, &facts->private_paths, held);
    }
    return true;
}

static const char *exclude_line(struct arena *arena, const char *path)
{
    auto_buffer struct buffer line = BUFFER_UP_TO(2 * PATH_MAX);
    for (; *path; path++) {
        if (strchr("\\*?[ ", *path))
            buffer_append_text(&line, "\\");
        buffer_append(&line, strchr("\r\n", *path) ? "?" : path, 1);
    }
    return arena_format(arena, "\n/%s\n", buffer_text(&line));
}

void private_paths_exclude(struct arena *arena, const struct policy *policy, const struct facts *facts)
{
    if (!facts->private_paths.count || !facts->git.common || !may_change_workspace(policy))
        return;
    auto_close int common = open(facts->git.common, OPEN_FOLDER);
    auto_close int info = enter(common, "info");
    auto_close int fd =
        openat(info, "exclude", O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    auto_buffer struct buffer known = BUFFER_UP_TO(GIT_FILE_LIMIT);
    struct stat status;
    buffer_append_text(&known, "\n");
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
        !file_read_fd(fd, &known) || (!status.st_size && !inherit_owner(fd, info)))
        return;
    const char *added = "";
    list_each (each, &facts->private_paths) {
        const char *line = each->source ? exclude_line(arena, path_below(each->location.path, policy->workspace)) : "";
        if (!strstr(buffer_text(&known), line))
            added = arena_format(arena, "%s%s", added, line + 1);
    }
    const char *text =
        arena_format(arena, "%s" EXCLUDE_NOTE "%s", text_ends_with(buffer_text(&known), "\n") ? "" : "\n", added);
    if (added[0] && !arena->failed)
        fd_write_all(fd, text, strlen(text));
}

void private_paths_lock_worktrees(const struct policy *policy, const struct facts *facts)
{
    if (!facts->private_paths.count || !facts->git.common || !may_change_workspace(policy))
        return;
    auto_arena struct arena arena = {0};
    auto_close int common = open(facts->git.common, OPEN_FOLDER);
    const char *reason = arena_format(&arena, "its files are in cordon's home '%s'\n", policy->home);
    struct strings names = {0};
    entry_list(&arena, common, "worktrees", &names);
    list_each (name, &names) {
        const char *path = entry_path(&arena, "worktrees", *name);
        auto_close int folder = entry_open(common, path, O_RDONLY | O_DIRECTORY);
        if (folder < 0 || !git_worktree_is_private(&arena, policy, path_join(&arena, facts->git.common, path)))
            continue;
        auto_close int fd = openat(folder, "locked", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 && inherit_owner(fd, folder))
            fd_write_all(fd, reason, strlen(reason));
    }
}
