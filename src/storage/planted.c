/*
 * One walk after the run, and none before it: no command can set a file's ctime back, so that tells what is new.
 * Files are not looked at unless their name matters, and an unchanged folder with no folders in it is not even listed.
 */
#include "storage/planted.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/autorun.h"
#include "facts/git_risk.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define TIME_LIMIT (2 * SECOND)
#define DEPTH_LIMIT 128
#define FILE_LIMIT 100
#define LOGGED_LIMIT 10

enum zone {
    ZONE_PLAIN,
    ZONE_PACKAGES, /* published packages often carry editor settings, which no editor opens there */
    ZONE_AUTORUN,  /* everything here counts */
    ZONE_HOOKS,
};

struct walk {
    struct planted *planted;
    const char *workspace;
    const char *layer;        /* of a stage, which is then read in place of the workspace; or NULL */
    const struct rows *paths; /* what counts as new; if NULL, the next three decide */
    const struct plan *plan;
    const struct facts *facts;
    struct timespec since;
    int64_t deadline;
    struct timespec changed; /* of the file that is being looked at */
    char path[PATH_MAX];     /* of what is being looked at, in the workspace */
};

/* Where the walk reads a path of the workspace. */
static const char *source_of(struct arena *arena, const struct walk *walk, const char *path)
{
    const char *relative = walk->layer ? path_below(path, walk->workspace) : NULL;
    return relative ? path_join(arena, walk->layer, relative) : path;
}

static bool is_listed(const struct walk *walk, bool is_folder)
{
    char prefix[PATH_MAX + 1];
    const char *relative = path_below(walk->path, walk->workspace);
    return is_folder ? text_format(prefix, sizeof prefix, "%s/", relative) && rows_have_prefix(walk->paths, prefix)
                     : rows_find(walk->paths, relative) != NULL;
}

/* In an overlay's layer, a character device marks a deletion. Some file systems keep whole seconds. */
static bool is_new(const struct walk *walk, const struct stat *status)
{
    if (walk->layer && S_ISCHR(status->st_mode))
        return false;
    if (walk->paths)
        return is_listed(walk, S_ISDIR(status->st_mode));
    const struct timespec *since = &walk->since;
    const struct timespec *changed = &status->st_ctim;
    return changed->tv_sec > since->tv_sec ||
           (changed->tv_sec == since->tv_sec && (changed->tv_nsec >= since->tv_nsec || changed->tv_nsec == 0));
}

/* Only the host can have changed what was protected, and --write asks for changes. */
static bool is_expected(const struct walk *walk, const char *path)
{
    if (walk->paths)
        return false;
    list_each (watch, &walk->plan->watches)
        if (watch->kind == WATCH_MOUNT && path_within(path, watch->path))
            return true;
    list_each (grant, &walk->facts->write)
        if (text_equal(grant->path, path))
            return true;
    return false;
}

static struct planted_file *find(const struct planted *planted, const char *path)
{
    list_each (file, &planted->files)
        if (text_equal(file->path, path))
            return file;
    return NULL;
}

void planted_put(struct planted *planted, struct planted_file file)
{
    struct planted_file *old = find(planted, file.path);
    if (old) {
        old->changed = file.changed;
    } else if (planted->files.count < FILE_LIMIT) {
        file.path = arena_copy(&planted->arena, file.path);
        file.setting = file.setting ? arena_copy(&planted->arena, file.setting) : NULL;
        list_add(&planted->arena, &planted->files, file);
    }
    planted->is_partial |= !find(planted, file.path);
}

static void add(struct walk *walk, const char *path, const char *kind, const char *setting)
{
    const char *relative = path_below(path, walk->workspace);
    if (relative && !is_expected(walk, path))
        planted_put(walk->planted, (struct planted_file){relative, kind, setting, walk->changed});
}

static void check_config(struct walk *walk, const char *path)
{
    auto_arena struct arena arena = {0};
    struct git_settings settings = {0};
    if (!git_config_read(&arena, source_of(&arena, walk, path), &settings) || arena.failed) {
        add(walk, path, "git_config", NULL);
        return;
    }
    list_each (setting, &settings) {
        if (git_setting_runs_a_program(setting)) {
            add(walk, path, "git_config", arena_format(&arena, "%s.%s", setting->section, setting->key));
            return;
        }
    }
}

/* Whether the path exists in the layer, or in the workspace beneath it. */
static bool exists(const struct walk *walk, const char *folder, const char *name)
{
    auto_arena struct arena arena = {0};
    struct stat status;
    const char *path = path_join(&arena, folder, name);
    return lstat(source_of(&arena, walk, path), &status) == 0 || lstat(path, &status) == 0;
}

/* A link or pointer file can lead git to a folder that the walk does not take for a repository's. */
static void check_pointer(struct walk *walk, const char *name, const struct stat *status)
{
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer content = BUFFER_UP_TO(PATH_MAX);
    file_read(AT_FDCWD, source_of(&arena, walk, walk->path), &content);
    const char *line = text_after(buffer_text(&content), text_equal(name, ".git") ? "gitdir: " : "");
    const char *parent = path_parent(&arena, walk->path);
    const char *target = line ? arena_copy_bytes(&arena, line, strcspn(line, "\r\n")) : "";
    /* The kernel resolves the path first, since ".." after a link is not the folder that the text suggests. */
    const char *folder = target[0] == '/' ? target : arena_format(&arena, "%s/%s", parent, target);
    const char *resolved = path_resolve(&arena, folder);
    folder = resolved ? resolved : path_join(&arena, parent, target);
    if (S_ISLNK(status->st_mode) || (line && exists(walk, folder, ".") && !exists(walk, folder, "HEAD")))
        add(walk, walk->path, "git_config", NULL);
}

/* folder is the one at the walk's path. An overlay's layer holds only the entries that have changed. */
static bool holds(const struct walk *walk, int folder, const char *name)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 || (walk->layer && exists(walk, walk->path, name));
}

static bool is_git_folder(const struct walk *walk, int folder)
{
    return holds(walk, folder, "HEAD") && (holds(walk, folder, "refs") || holds(walk, folder, "commondir"));
}

static void search(struct walk *walk, int above, const char *name, enum zone zone, unsigned depth);

/* What the entry, and all below it, counts as. */
static enum zone zone_of(const struct walk *walk, int folder, const char *name, enum zone around)
{
    if (around == ZONE_HOOKS || (text_equal(name, "hooks") && is_git_folder(walk, folder)))
        return ZONE_HOOKS;
    if (around != ZONE_PLAIN)
        return around;
    if (text_equal(name, "node_modules") || text_equal(name, "site-packages"))
        return ZONE_PACKAGES;
    return autorun_is_name(name) ? ZONE_AUTORUN : ZONE_PLAIN;
}

static void visit(struct walk *walk, int folder, const struct dirent *entry, enum zone around, unsigned depth)
{
    const char *name = entry->d_name;
    enum zone zone = zone_of(walk, folder, name, around);
    bool counts = zone == ZONE_AUTORUN || (zone == ZONE_HOOKS && !text_ends_with(name, ".sample"));
    bool is_config = (text_equal(name, "config") || text_equal(name, "config.worktree")) && is_git_folder(walk, folder);
    bool is_pointer = text_equal(name, ".git") || (text_equal(name, "commondir") && is_git_folder(walk, folder));
    if (!counts && !is_config && !is_pointer && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
        return;
    if (text_equal(name, "objects") && is_git_folder(walk, folder))
        return;

    size_t length = strlen(walk->path);
    struct stat status;
    if (!text_format(walk->path + length, sizeof walk->path - length, "%s%s", length > 1 ? "/" : "", name)) {
        walk->planted->is_partial = true;
    } else if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
        walk->planted->is_partial |= errno != ENOENT;
    } else if (S_ISDIR(status.st_mode)) {
        bool may_hold_changes = is_new(walk, &status) || (!walk->paths && (counts || status.st_nlink != 2));
        if (may_hold_changes && !(counts && is_expected(walk, walk->path)))
            search(walk, folder, name, zone, depth + 1);
    } else if (is_new(walk, &status)) {
        walk->changed = status.st_ctim;
        if (is_config)
            check_config(walk, walk->path);
        else if (is_pointer)
            check_pointer(walk, name, &status);
        else if (counts)
            add(walk, walk->path, zone == ZONE_HOOKS ? "git_hook" : "autorun", NULL);
    }
    walk->path[length] = '\0';
}

static void search(struct walk *walk, int above, const char *name, enum zone zone, unsigned depth)
{
    auto_dir DIR *dir = folder_open(above, name);
    if (!dir) {
        /* Another user's private folder, such as a database's, was shut to the command too. */
        struct stat status;
        walk->planted->is_partial |=
            fstatat(above, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && (geteuid() == 0 || status.st_uid == geteuid());
        return;
    }
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(dir)); count++) {
        if (depth > DEPTH_LIMIT || (count % 256 == 0 && clock_now() > walk->deadline)) {
            walk->planted->is_partial = true;
            return;
        }
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            visit(walk, dirfd(dir), entry, zone, depth);
    }
}

static void search_from(struct walk *walk, const char *folder)
{
    auto_arena struct arena arena = {0};
    if (text_format(walk->path, sizeof walk->path, "%s", folder))
        search(walk, AT_FDCWD, source_of(&arena, walk, folder), ZONE_PLAIN, 0);
    walk->planted->is_partial |= arena.failed;
}

void planted_log_as(const struct planted *planted, const char *subject, const struct log *log)
{
    for (size_t i = 0; i < planted->files.count && i < LOGGED_LIMIT; i++) {
        const struct planted_file *file = &planted->files.items[i];
        if (file->setting)
            log_warning(log, "%s %s, where %s makes git run a command; read it before you use git there", subject,
                        file->path, file->setting);
        else
            log_warning(log, "%s %s, which %s may obey unasked; read it first", subject, file->path,
                        text_equal(file->kind, "autorun") ? "a shell, editor or agent" : "git");
    }
    if (planted->files.count > LOGGED_LIMIT)
        log_warning(log, "and %zu more such files, which the report lists", planted->files.count - LOGGED_LIMIT);
    if (planted->is_partial)
        log_notice(log, "the search for new hooks and editor settings missed a part of the workspace, "
                        "which is too large, too deep or unreadable");
}

void planted_log(const struct planted *planted, const struct log *log)
{
    planted_log_as(planted, "this run wrote", log);
}

void planted_log_applied(const char *workspace, const struct rows *paths, const struct log *log)
{
    struct planted found = {0};
    planted_search_paths(&found, workspace, NULL, paths);
    planted_log_as(&found, "the apply wrote", log);
    arena_free(&found.arena);
}

static const char *layer_of(const struct facts *facts)
{
    return facts->stage.upper ? facts->stage.upper : facts->stage.source;
}

struct timespec planted_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now;
}

void planted_search(struct planted *found, const struct plan *plan, const struct facts *facts, struct timespec since)
{
    const struct policy *policy = plan->policy;
    struct walk walk = {
        found, policy->workspace, layer_of(facts), NULL, plan, facts, since, .deadline = deadline_in(TIME_LIMIT)};
    bool is_all_writable = policy->access == WORKSPACE_READ_WRITE || walk.layer;
    list_each (grant, &facts->write)
        is_all_writable |= path_within(policy->workspace, grant->path);
    if (is_all_writable)
        search_from(&walk, policy->workspace);
    list_each (grant, &facts->write)
        if (!is_all_writable && grant->kind == LOCATION_FOLDER && path_within(grant->path, policy->workspace))
            search_from(&walk, grant->path);
}

void planted_search_paths(struct planted *found, const char *workspace, const char *layer, const struct rows *paths)
{
    /* The paths bound this walk, so it needs no time limit. */
    struct walk walk = {found, workspace, layer, paths, .deadline = INT64_MAX};
    if (paths->count)
        search_from(&walk, workspace);
    found->is_partial |= found->arena.failed;
}

void planted_merge(struct planted *known, struct planted *found)
{
    size_t kept = 0;
    list_each (file, &found->files) {
        const struct planted_file *old = find(known, file->path);
        if (!old || old->changed.tv_sec != file->changed.tv_sec || old->changed.tv_nsec != file->changed.tv_nsec)
            found->files.items[kept++] = *file;
        planted_put(known, *file);
    }
    found->files.count = kept;
    found->is_partial |= found->arena.failed;
    known->is_partial |= found->is_partial || known->arena.failed;
}

void planted_forget_removed(struct planted *planted, const struct plan *plan, const struct facts *facts)
{
    const char *root = layer_of(facts) ? layer_of(facts) : plan->policy->workspace;
    size_t kept = 0;
    struct stat status;
    list_each (file, &planted->files)
        if (lstat(path_join(&planted->arena, root, file->path), &status) == 0 ? !S_ISCHR(status.st_mode)
                                                                              : errno != ENOENT)
            planted->files.items[kept++] = *file;
    planted->files.count = kept;
}

void planted_report(const struct planted *planted, bool *failed, json_object *report)
{
    json_object *section = json_put_object(failed, report, "planted");
    json_put_bool(failed, section, "complete", !planted->is_partial);
    json_object *files = json_put_array(failed, section, "files");
    list_each (file, &planted->files) {
        json_object *entry = json_put_object(failed, files, NULL);
        json_put_text(failed, entry, "path", file->path);
        json_put_text(failed, entry, "kind", file->kind);
        json_put_text(failed, entry, "setting", file->setting);
    }
}
