#include "storage/git_notices.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "facts/git_index.h"
#include "plan/planner.h"
#include "storage/blob_id.h"

#define LOGGED_LIMIT 10
#define REFLOG_LIMIT ((size_t)4 << 20)
#define HASHED_LIMIT ((size_t)1 << 20)

struct check {
    struct arena *arena;
    const struct plan *plan;
    const struct facts *facts;
    struct strings *warnings;
    struct strings protected;
    bool is_applied; /* the changes came from a stage, and no sandbox is up */
    bool has_committed;
    bool has_moved;       /* HEAD went to another commit, as in a checkout */
    const char *moved_to; /* the first such commit that a later commit was made on, or NULL */
    size_t stale_count;
};

/* Where the host finds what the command sees at this name in the folder. */
static const char *git_file(struct arena *arena, const struct plan *plan, const struct facts *facts, const char *folder,
                            const char *name)
{
    const char *path = path_join(arena, folder, name);
    bool is_apart = facts->git_stage.source != NULL;
    const struct stage_facts *stage = is_apart ? &facts->git_stage : &facts->stage;
    const char *relative = stage->source ? path_below(path, is_apart ? stage->source : plan->policy->workspace) : NULL;
    if (!relative)
        return path;
    const char *upper = stage->upper ? path_join(arena, stage->upper, relative) : NULL;
    return upper && access(upper, F_OK) == 0 ? upper : path_join(arena, stage->source, relative);
}

/* All zero for what is missing. */
static struct stat status_of(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? status : (struct stat){0};
}

static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static void look(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts)
{
    auto_arena struct arena arena = {0};
    const struct git_facts *git = &facts->git;
    baseline->index = git_open(AT_FDCWD, git_file(&arena, plan, facts, git->folder, "index"));
    baseline->reflog = status_of(git_file(&arena, plan, facts, git->folder, "logs/HEAD"));
    baseline->message = status_of(git_file(&arena, plan, facts, git->folder, "COMMIT_EDITMSG"));
    baseline->tags = status_of(git_file(&arena, plan, facts, git->common, "refs/tags"));
    baseline->is_taken = true;
}

void git_baseline_take(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts)
{
    /* Whoever holds the lock is taking a new baseline already. */
    if (!plan->is_isolated || !facts->git.folder || !facts->git.controls.count ||
        pthread_mutex_trylock(&baseline->lock) != 0)
        return;
    close_fd(&baseline->index);
    look(baseline, plan, facts);
    pthread_mutex_unlock(&baseline->lock);
}

void git_baseline_release(struct git_baseline *baseline)
{
    pthread_mutex_lock(&baseline->lock);
    close_fd(&baseline->index);
    baseline->is_taken = false;
    pthread_mutex_unlock(&baseline->lock);
}

static bool makes_commit(const char *action)
{
    static const char *const starts[] = {"commit", "cherry-pick", "revert", "am:"};
    static const char *const parts[] = {
        ": Merge made by", "(pick):", "(reword):", "(edit):", "(squash):", "(fixup):", "(continue):"};
    bool is_found = false;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        is_found |= text_after(action, starts[i]) != NULL;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        is_found |= strstr(action, parts[i]) != NULL;
    return is_found;
}

/* Each line is "OLD NEW WHO WHEN", a tab, and the action. */
static void read_new_reflog(struct check *check, off_t offset)
{
    auto_close int fd =
        git_open(AT_FDCWD, git_file(check->arena, check->plan, check->facts, check->facts->git.folder, "logs/HEAD"));
    auto_buffer struct buffer added = BUFFER_UP_TO(REFLOG_LIMIT);
    if (fd < 0 || lseek(fd, offset, SEEK_SET) < 0)
        return;
    check->has_committed |= !file_read_fd(fd, &added);
    struct strings lines = {0};
    strings_split(check->arena, &lines, buffer_text(&added), "\n");
    const char *moved_to = NULL;
    list_each (line, &lines) {
        const char *action = strchr(*line, '\t');
        size_t length = strspn(*line, "0123456789abcdef");
        if (!action || (*line)[length] != ' ' || strspn(*line + length + 1, "0123456789abcdef") != length)
            continue;
        const char *new = arena_copy_bytes(check->arena, *line + length + 1, length);
        if (makes_commit(action + 1)) {
            check->has_committed = true;
            if (!check->moved_to && text_after(action + 1, "commit"))
                check->moved_to = moved_to;
        }
        if (!text_after(action + 1, "commit") && !text_after(*line, new)) {
            check->has_moved = true;
            moved_to = new;
        }
    }
}

static void check_variables(struct check *check)
{
    static const char *const names[] = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (variables_get(&check->facts->environment, names[i]) && !variables_get(&check->plan->env, names[i]))
            list_add(check->arena, check->warnings,
                     arena_format(check->arena, "git in the sandbox did not get your %s; --env %s passes it", names[i],
                                  names[i]));
}

static void check_commit(struct check *check)
{
    check_variables(check);
    const struct git_facts *git = &check->facts->git;
    struct arena *arena = check->arena;
    if (git->signs_commits)
        list_add(arena, check->warnings,
                 "commits made in the sandbox are not signed, although you set commit.gpgSign; outside it, `git commit "
                 "--amend --no-edit` signs the last one, and `git rebase --force-rebase BASE` all since BASE");
    if (git->hooks && git->hooks[0] == '/' && S_ISDIR(status_of(arena_format(arena, "%s/.", git->hooks)).st_mode) &&
        !mount_shows_host(mount_covering(&check->plan->mounts, git->hooks)))
        list_add(arena, check->warnings,
                 arena_format(arena,
                              "commits made in the sandbox skip the hooks in your core.hooksPath; --read %s runs them",
                              shell_quote(arena, git->hooks)));
    if (!git->hooks && status_of(git_file(arena, check->plan, check->facts, git->common, "lfs/objects")).st_mode &&
        !status_of(path_join(arena, git->common, "hooks/pre-push")).st_mode)
        list_add(arena, check->warnings,
                 "Git LFS cannot install its hooks from the sandbox, and without them a push leaves the large files "
                 "behind; run `git lfs update` outside it");
}

/* git notes a file's time and size in the index whenever it has written or read that content. */
static bool holds(const char *path, const struct git_entry *entry)
{
    struct stat status = status_of(path);
    if (status.st_mode && (uint32_t)status.st_mtim.tv_sec == entry->modified && (uint32_t)status.st_size == entry->size)
        return true;
    auto_buffer struct buffer content = BUFFER_UP_TO(HASHED_LIMIT);
    char id[GIT_ID_SIZE];
    return S_ISREG(status.st_mode) && file_read(AT_FDCWD, path, &content) &&
           blob_id(&content, strlen(entry->id) == (size_t)2 * GIT_SHA256_SIZE, id, NULL) && text_equal(id, entry->id);
}

static const char *way_to_avoid(const struct check *check, const struct git_entry *entry)
{
    const char *path = path_join(check->arena, check->plan->policy->workspace, entry->path);
    list_each (hidden, &check->facts->hide)
        if (path_within(path, hidden->path))
            return "leave it out of --hide";
    list_each (protected, &check->facts->protect)
        if (path_within(path, protected->path))
            return "leave it out of --protect";
    list_each (file, &check->facts->policy_files)
        if (text_equal(path, file->path))
            return "check out changes to a policy file outside the sandbox";
    return arena_format(check->arena, "pass --write %s", shell_quote(check->arena, entry->root));
}

/* The text of a git command on one path, to be run from the caller's folder. */
static const char *command_on(const struct check *check, const char *verb, const char *path)
{
    struct arena *arena = check->arena;
    const struct policy *policy = check->plan->policy;
    const char *place = text_equal(policy->directory, policy->workspace)
                            ? ""
                            : arena_format(arena, "-C %s ", shell_quote(arena, policy->workspace));
    return arena_format(arena, "git %s%s%s -- %s", place, strpbrk(path, "*?[:\\") ? "--literal-pathspecs " : "", verb,
                        shell_quote(arena, path));
}

/* Either entry may be NULL. A repair that overwrites is offered only where git has the file's content. */
static void check_entry(struct check *check, const struct git_entry *old, const struct git_entry *new)
{
    const struct git_entry *entry = new ? new : old;
    if (!entry)
        return;
    const char *path = path_join(check->arena, check->plan->policy->workspace, entry->path);
    const char *file = git_file(check->arena, check->plan, check->facts, "/", path);
    mode_t mode = status_of(file).st_mode;
    bool exists = mode && !S_ISCHR(mode); /* an overlay marks a removed file with a device */
    /* The command wrote this index, and must not aim the repair at a folder or, through "..", at another file. */
    const char *normal = path_below(path, check->plan->policy->workspace);
    if (!normal || !text_equal(normal, entry->path) || S_ISDIR(mode))
        return;
    /* Without a checkout, an entry that went was removed on purpose, as by `git rm --cached`. */
    if (new ? holds(file, new) : !exists || !check->has_moved)
        return;
    if (++check->stale_count > LOGGED_LIMIT)
        return;
    bool is_saved = !exists || (old && holds(file, old));
    const char *repair = !new ? "clean -fx" : new->is_unmerged ? "checkout --merge" : "restore";
    const char *place = check->is_applied            ? "To repair it"
                        : check->facts->stage.source ? "Outside the sandbox and once the changes are applied"
                                                     : "Outside the sandbox";
    const char *advice =
        check->is_applied ? "" : arena_format(check->arena, ". To avoid this, %s", way_to_avoid(check, entry));
    list_add(
        check->arena, check->warnings,
        arena_format(check->arena,
                     "%s is stale: git could not update it, and committing it would undo the change. %s, %srun `%s`%s",
                     entry->path, place, is_saved ? "" : "save your own edits to it, and then ",
                     command_on(check, repair, entry->path), advice));
}

static void check_index(struct check *check, int old_index, int new_index)
{
    struct arena *arena = check->arena;
    struct strings roots = {0};
    if (!check->is_applied)
        plan_find_protected(arena, check->plan, &check->protected);
    list_each (path, &check->protected)
        if ((*path)[0] && !path_within(*path, ".git"))
            strings_add_once(arena, &roots, *path);
    const char *folder = check->facts->git.folder;
    auto_close int real = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int staged =
        open(git_file(arena, check->plan, check->facts, folder, "."), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct git_entries old = git_index_entries(arena, &(struct git_index){old_index, {real, staged}}, &roots);
    struct git_entries new = git_index_entries(arena, &(struct git_index){new_index, {real, staged}}, &roots);

    /* Both lists are sorted by path. */
    for (size_t i = 0, j = 0; i < old.count || j < new.count;) {
        int order = i == old.count ? 1 : j == new.count ? -1 : strcmp(old.items[i].path, new.items[j].path);
        if (order < 0)
            check_entry(check, &old.items[i], NULL);
        else if (!new.items[j].has_no_file && (order > 0 || !text_equal(old.items[i].id, new.items[j].id)))
            check_entry(check, order ? NULL : &old.items[i], &new.items[j]);
        i += order <= 0;
        j += order >= 0;
    }
    if (check->stale_count > LOGGED_LIMIT)
        list_add(arena, check->warnings,
                 arena_format(arena, "and %zu more stale files, which `git status` lists",
                              check->stale_count - LOGGED_LIMIT));

    /* A commit of the stale file leaves the index as it was before the checkout, so only the history shows it. */
    struct strings tracked = {0};
    list_each (entry, &new)
        strings_add_once(arena, &tracked, entry->root);
    for (size_t i = 0; check->moved_to && i < tracked.count && i < LOGGED_LIMIT; i++)
        list_add(
            arena, check->warnings,
            arena_format(arena,
                         "git cannot update %s in the sandbox, and a commit followed a checkout; if `%s` "
                         "shows a change, that commit undid it",
                         tracked.items[i],
                         command_on(check, arena_format(arena, "diff %.12s HEAD", check->moved_to), tracked.items[i])));
}

static void compare(struct check *check, const struct git_baseline *old, const struct git_baseline *new)
{
    if (new->reflog.st_size > old->reflog.st_size)
        read_new_reflog(check, old->reflog.st_size);
    else if (!new->reflog.st_mode) /* reflogs are off, or kept in a reftable */
        check->has_committed = !is_same(&old->message, &new->message);
    if (check->has_committed && !check->is_applied)
        check_commit(check);
    if (check->facts->git.signs_tags && !check->is_applied && !is_same(&old->tags, &new->tags))
        list_add(check->arena, check->warnings,
                 "tags made in the sandbox are not signed, although you set tag.gpgSign; make them again outside it");

    struct stat before = {0};
    struct stat after = {0};
    bool is_unchanged = fstat(old->index, &before) == 0 && fstat(new->index, &after) == 0 && is_same(&before, &after);
    if (!is_unchanged && new->index >= 0)
        check_index(check, old->index, new->index);
}

static void log_changes(struct git_baseline *baseline, struct check check, const struct log *log)
{
    auto_arena struct arena arena = {0};
    struct strings warnings = {0};
    pthread_mutex_lock(&baseline->lock);
    if (baseline->is_taken) {
        struct git_baseline old = {.index = baseline->index, baseline->reflog, baseline->message, baseline->tags};
        look(baseline, check.plan, check.facts);
        check.arena = &arena;
        check.warnings = &warnings;
        compare(&check, &old, baseline);
        close_fd(&old.index);
    }
    pthread_mutex_unlock(&baseline->lock);
    list_each (warning, &warnings)
        log_warning(log, "%s", *warning);
    if (arena.failed)
        log_warning(log, "there was no memory to check whether git left protected files stale; see `git status`");
}

void git_notices_log(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts,
                     const struct log *log)
{
    log_changes(baseline, (struct check){.plan = plan, .facts = facts}, log);
}

void git_notices_log_applied(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts,
                             struct strings protected, const struct log *log)
{
    log_changes(baseline, (struct check){.plan = plan, .facts = facts, .protected = protected, .is_applied = true},
                log);
}
