/*
 * The kernel tells nobody but the command that it met a wall, so these go by the command's own words. Those are
 * untrusted: each is checked against the plan, and no hint proposes to open a home folder or its private files.
 */
#include "report/hints.h"

#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "plan/planner.h"
#include "report/obstacles.h"
#include "report/package_hints.h"
#include "report/ssh_hints.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define FIRST_LINE_LIMIT 256
#define FULL_DISK_BYTES ((uint64_t)16 << 20)
#define EXIT_NOT_FOUND 127
#define HOME_NOTE "the sandbox has a HOME of its own, and does not show your home folder"

static bool is_visible(const struct report *report, const char *path)
{
    const struct mount *cover = mount_covering(&report->plan->mounts, path);
    /* What is hidden on purpose counts too: no --read would show it. */
    return path_within(path, report->policy->workspace) || mount_shows_host(cover) ||
           (cover && cover->kind == MOUNT_HIDDEN);
}

static bool may_propose(struct report *report, const char *path)
{
    list_each (own, &report->facts->own)
        if (path_within(path, own->path) || path_within(own->path, path))
            return false;
    return !folder_is_too_wide(&report->arena, path, place_home(&report->arena, &report->policy->caller));
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_on_host(struct report *report, const char *program)
{
    struct strings folders = {0};
    const char *path = variables_get(&report->facts->environment, "PATH");
    strings_split(&report->arena, &folders, strchr(program, '/') || !path ? "." : path, ":");
    list_each (folder, &folders) {
        const char *file =
            path_join(&report->arena, path_join(&report->arena, report->policy->directory, *folder), program);
        if (is_program(file))
            return file;
    }
    return NULL;
}

static const char *interpreter_of(struct arena *arena, const char *script)
{
    char line[FIRST_LINE_LIMIT] = "";
    auto_close int fd = open(script, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    const char *rest = fd >= 0 && read(fd, line, sizeof line - 1) > 0 ? text_after(line, "#!") : NULL;
    if (!rest)
        return NULL;
    rest += strspn(rest, " \t");
    return rest[0] == '/' ? path_join(arena, "/", arena_copy_bytes(arena, rest, strcspn(rest, " \t\n"))) : NULL;
}

/* The first file on the way to a program that is not there inside, or NULL. */
static const char *first_unseen(struct report *report, const char *program)
{
    if (!program || !is_program(program))
        return NULL;
    if (!is_visible(report, program))
        return program;
    const char *file = path_resolve(&report->arena, program);
    return file && !is_visible(report, file) ? file : NULL;
}

bool hint_missing_program(struct report *report, const char *program)
{
    if (report->policy->is_served)
        return false;
    struct arena *arena = &report->arena;
    const char *found = !report->plan->is_isolated || report->policy->image ? NULL : find_on_host(report, program);
    const char *unseen = first_unseen(report, found);
    if (found && !unseen)
        unseen = first_unseen(report, interpreter_of(arena, found));
    if (!unseen || !may_propose(report, unseen))
        return false;
    /* A program in PREFIX/bin seldom runs without the rest of PREFIX. */
    const char *folder = path_parent(arena, unseen);
    const char *prefix = path_parent(arena, folder);
    const char *grant = text_equal(path_name(folder), "bin") && may_propose(report, prefix) ? prefix : folder;
    report_suggest(report, "%s: not found in the sandbox, which does not show %s; --read %s shows it", program, unseen,
                   shell_quote(arena, may_propose(report, grant) ? grant : unseen));
    return true;
}

/* The path that a message is about, as it would be inside, or NULL. A move or a copy names its target last. */
static const char *path_in(struct report *report, struct clue clue)
{
    size_t count = clue.names.count;
    return count ? path_join(&report->arena, report->plan->directory, clue.names.items[count - 1]) : NULL;
}

static const struct mount *cover_of(const struct report *report, const char *path)
{
    return path ? mount_covering(&report->plan->mounts, path) : NULL;
}

static void hint_secrets_exception(struct report *report, const char *target)
{
    const char *rest = path_below(target, report->plan->workspace);
    const char *whole = rest ? path_join(&report->arena, report->policy->workspace, rest) : target;
    const char *near = path_below(whole, report->policy->directory);
    report_suggest(
        report, "%s is hidden by " SECRETS_GROUP "; --hide %s shows it", target,
        shell_quote(&report->arena, arena_format(&report->arena, "!%s", near && near[0] != '~' ? near : whole)));
}

/* False unless the path is hidden or protected. */
static bool hint_restriction(struct report *report, const char *path, bool is_write)
{
    const struct mount *cover = cover_of(report, path);
    if (!cover || !cover->reason || cover->writable)
        return false;
    if (cover->kind == MOUNT_HIDDEN) {
        if (text_equal(cover->reason, "--hide"))
            report_suggest(report, "%s is hidden; leave out the --hide, or the policy's \"hide\", that covers it",
                           path);
        else if (text_equal(cover->reason, SECRETS_REASON))
            hint_secrets_exception(report, cover->target);
        else
            log_notice(report->log, "%s is hidden in the sandbox (%s)", path, cover->reason);
        return true;
    }
    const struct watch *found = NULL;
    list_each (watch, &report->plan->watches)
        if (watch->kind == WATCH_MOUNT && strings_contain(&watch->targets, cover->target))
            found = watch;
    if (!is_write || !found || cover->kind != MOUNT_BIND)
        return false;
    if (text_equal(cover->reason, "--protect"))
        report_suggest(report, "%s is read-only; leave out the --protect, or the policy's \"protect\", that covers it",
                       path);
    else if (found->opt_in)
        return true; /* the guard names the flag for git's config */
    else if (found->is_git || text_equal(cover->reason, AUTORUN_REASON))
        report_suggest(report,
                       "%s is protected, since %s; if you will read what the command puts there, add --write %s", path,
                       cover->reason, shell_quote(&report->arena, found->path));
    else
        log_notice(report->log, "%s is read-only in the sandbox (%s)", path, cover->reason);
    return true;
}

static void hint_outside_write(struct report *report, const char *path, bool is_shown)
{
    struct arena *arena = &report->arena;
    const char *home = place_home(arena, &report->policy->caller);
    const char *in_home = home ? path_below(path, home) : NULL;
    struct location place = locate(arena, "/", path);
    if (!may_propose(report, place.path) || (!is_shown && ((in_home && in_home[0] == '.') || place.links.count)))
        return;
    if (location_exists(&place))
        report_suggest(report, "%s cannot be written in the sandbox; --write %s allows it", path,
                       shell_quote(arena, path));
    else if (may_propose(report, place.folder) && !path_within(report->policy->workspace, place.folder))
        report_suggest(report, "%s cannot be written in the sandbox; --write %s allows it", path,
                       shell_quote(arena, place.folder));
    else
        report_suggest(report, "%s lies outside the workspace; make it first, and --write %s allows writing it", path,
                       shell_quote(arena, path));
}

/* False unless the path is a file that cordon mounts over the image's. */
static bool hint_own_file(struct report *report, const char *path)
{
    const struct mount *cover = cover_of(report, path);
    if (!report->policy->image || !cover || cover->kind != MOUNT_FILE)
        return false;
    if (cover->writable)
        log_notice(report->log, "%s is a mount point, as in any container; write to it, and do not replace it", path);
    else
        log_notice(report->log, "%s is read-only (%s); %s", path, cover->reason,
                   text_equal(path, "/etc/hosts") ? "--backend native with --writable-root lets the command change it"
                                                  : "no flag changes that");
    return true;
}

static void hint_read_only(struct report *report, const char *path)
{
    const struct mount *cover = cover_of(report, path);
    if (hint_restriction(report, path, true) || hint_own_file(report, path))
        return;
    if (report->policy->is_served) {
        if (report->policy->guest_home)
            log_notice(report->log, "only " GUEST_HOME " and /tmp can be changed, unless the template has an image");
        return;
    }
    if (path && !cover && report->policy->image && !report->policy->writable_root && !mount_is_reserved(path)) {
        report_suggest(report, "%s lies in the image, which is read-only; --writable-root lets the command change it",
                       path);
        return;
    }
    if (!path && report->policy->image && report->policy->view == WORKSPACE_ABSENT)
        return;
    if (!path || path_within(path, report->plan->workspace)) {
        if (report->policy->access == WORKSPACE_READ_ONLY && !(cover && cover->writable))
            report_suggest(report,
                           "the workspace is read-only; %s--policy workspace-write lets the command write there",
                           report->policy->is_named ? "" : "cordon build or ");
        return;
    }
    if (!cover || cover->kind == MOUNT_EMPTY) {
        if (!report->policy->image || cover)
            hint_outside_write(report, path, false);
    } else if (mount_shows_host(cover) && !cover->writable) {
        /* What a restriction made read-only, no --write opens. */
        if (cover->is_system || text_equal(cover->reason, "--read") || text_equal(cover->reason, TOOLCHAIN_REASON))
            hint_outside_write(report, path, true);
    }
}

/* mkdir -p names the first folder that is missing inside, which may be the home folder or one above it. */
static bool hint_unseen_home(struct report *report, struct clue clue)
{
    const char *home = place_home(&report->arena, &report->policy->caller);
    const char *path = path_in(report, clue);
    if (!text_after(clue.line, "mkdir:") || !path || !home || !path_within(home, path) ||
        (report->policy->image && !cover_of(report, path)) || report->policy->is_served || is_visible(report, home))
        return false;
    log_notice(report->log, HOME_NOTE "; --write FOLDER opens one folder of it");
    return true;
}

/* The folder of the host that takes what is written through a mount, or NULL. */
static const char *store_of(const struct mount *mount)
{
    return !mount || mount->kind != MOUNT_BIND || !mount->writable ? NULL : mount->upper ? mount->upper : mount->source;
}

static const struct mount *find_full_mount(const struct report *report)
{
    list_each (mount, &report->plan->mounts) {
        struct statvfs disk;
        if (store_of(mount) && statvfs(store_of(mount), &disk) == 0 && disk.f_blocks &&
            ((uint64_t)disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES || (disk.f_files && !disk.f_favail)))
            return mount;
    }
    return NULL;
}

static void hint_no_space(struct report *report, struct clue clue)
{
    /* A relative name may be no path at all, as in "error writing 'standard output'". */
    bool is_absolute = clue.names.count && clue.names.items[clue.names.count - 1][0] == '/';
    const char *path = is_absolute ? path_in(report, clue) : NULL;
    const struct mount *full = cover_of(report, path);
    if (path && text_equal(path, "/dev/full"))
        return;
    if (!store_of(full) && !(full && full->kind == MOUNT_SCRATCH))
        full = find_full_mount(report);
    char size[UNITS_TEXT_SIZE];
    if (store_of(full) && !path_within(store_of(full), report->policy->workspace) &&
        (text_equal(full->target, report->plan->workspace) || path_within(full->target, INSIDE_HOME)))
        log_notice(report->log,
                   "the disk that holds cordon's state (%s) is full; free space there, as 'cordon gc --caches' does, "
                   "or set XDG_STATE_HOME to a folder on another disk",
                   store_of(full));
    else if (store_of(full))
        log_notice(report->log, "the host's disk that holds %s is full; free space there", store_of(full));
    else if (report->policy->writable_root && !(full && full->kind == MOUNT_SCRATCH))
        log_notice(report->log,
                   "either /dev/shm is full, which --tmp-size sizes, or the disk that holds the writable root");
    else if (report->policy->limits.tmp_size)
        report_suggest(report,
                       "/tmp, /var/tmp, /dev/shm and HOME hold %s each; if one of them is full, raise --tmp-size",
                       units_format_size(size, report->policy->limits.tmp_size));
}

static void hint_rename(struct report *report, struct clue clue)
{
    const char *to = path_in(report, clue);
    const char *from = to ? path_join(&report->arena, report->plan->directory, clue.names.items[0]) : NULL;
    const struct mount *cover = cover_of(report, from);
    if (cover != cover_of(report, to))
        log_notice(report->log, "%s and %s lie on different mounts in the sandbox; mv and cp can cross them", from, to);
    else if (report->facts->stage.upper && (!cover || cover->upper))
        report_suggest(report,
                       "a stage cannot rename a folder that the workspace already had; "
                       "use mv, which copies it, or leave out %s",
                       report->policy->atomic ? "--atomic" : "--stage");
}

/* A private path gets the same words whether or not it exists, so that a command learns nothing about it. */
static void hint_unseen_file(struct report *report, const char *path, bool is_write)
{
    static const char *const own_folders[] = {"/proc", "/sys", "/dev", "/run"};
    struct arena *arena = &report->arena;
    const char *home = place_home(arena, &report->policy->caller);
    const char *in_own_home = home && !store_of(cover_of(report, path)) ? path_below(path, INSIDE_HOME) : NULL;
    if (in_own_home)
        path = path_join(arena, home, in_own_home);
    else if (!path_within(path, report->policy->workspace) && is_visible(report, path))
        return;
    struct location place = locate(arena, "/", path);
    bool is_in_home = home && path_within(place.path, home);
    for (size_t i = 0; i < COUNT_OF(own_folders); i++)
        if (path_within(place.path, own_folders[i]))
            return;
    if (is_visible(report, place.path) || (report->policy->image && !is_in_home))
        return;
    if (strstr(place.path, "/.") || !may_propose(report, place.path)) {
        if (is_in_home)
            log_notice(report->log, HOME_NOTE);
    } else if (is_write && !in_own_home && text_equal(place.folder, path_parent(arena, place.path))) {
        hint_outside_write(report, place.path, false);
    } else if (place.kind == LOCATION_FILE || place.kind == LOCATION_FOLDER) {
        report_suggest(report, "the sandbox does not show %s; to show it, add --read %s%s", place.path,
                       shell_quote(arena, place.path),
                       in_own_home ? arena_format(arena, " -e HOME=%s", shell_quote(arena, home)) : "");
    }
}

static void hint_missing_file(struct report *report, const struct clues *clues)
{
    struct clue clue = CLUE_OF(clues, ENOENT);
    /* Those are dash's words for the same error in a redirection. */
    if (!clue.line)
        clue = clue_of_phrase(clues, "Directory nonexistent");
    if (clue.names.count)
        hint_unseen_file(report, path_join(&report->arena, report->plan->directory, clue.names.items[0]),
                         strstr(clue.line, "cannot create") || strstr(clue.line, "cannot touch"));
}

static bool hint_not_found(struct report *report, const struct clues *clues)
{
    /* make passes a shell's status on in words. */
    if (report->exit_code != EXIT_NOT_FOUND && !strstr(clues->text, " 127\n"))
        return false;
    const struct clue found[] = {clue_of_phrase(clues, "command not found"), clue_of_phrase(clues, "not found"),
                                 CLUE_OF(clues, ENOENT)};
    for (size_t i = 0; i < COUNT_OF(found); i++)
        if (found[i].names.count && hint_missing_program(report, found[i].names.items[found[i].names.count - 1]))
            return true;
    return false;
}

/* For an error that a restriction on any of the names could cause. */
static bool hint_any_restriction(struct report *report, struct clue clue, bool is_write)
{
    list_each (name, &clue.names)
        if (hint_restriction(report, path_join(&report->arena, report->plan->directory, *name), is_write))
            return true;
    return false;
}

/* For an error that root inside would not get. */
static void hint_needs_root(struct report *report, struct clue clue)
{
    const char *path = path_in(report, clue);
    if (!path || !report->policy->image || cover_of(report, path) || mount_is_reserved(path) ||
        (report->plan->has_root_inside && report->plan->uid == 0))
        return;
    if (report->policy->writable_root)
        log_notice(report->log, "%s is closed to uid %u; %s opens it", path, report->plan->uid,
                   report->policy->is_served ? "user=\"root\"" : "--user root");
    else
        report_suggest(report, "%s is closed to uid %u; --user root opens it, and --writable-root allows changing it",
                       path, report->plan->uid);
}

/* Root in a container of Docker's can do both. The kernel refuses them here, so the filter does not hear of it. */
static void hint_missing_capability(struct report *report, const struct clues *clues)
{
    const char *lines[] = {CLUE_OF(clues, EPERM).line, CLUE_OF(clues, EACCES).line};
    if (lines[0] && (strstr(lines[0], "setting up uid map") || strstr(lines[0], "/uid_map")) &&
        !report->policy->allow_nested)
        report_suggest(report, "root in the sandbox cannot enter a user namespace; --allow-nested allows that");
    for (size_t i = 0; i < COUNT_OF(lines) && report->plan->has_root_inside; i++) {
        if (lines[i] && text_after(lines[i], "chroot:"))
            log_notice(report->log, "root in the sandbox lacks CAP_SYS_CHROOT, and no flag gives it");
        else if (lines[i] && text_after(lines[i], "mknod:"))
            log_notice(report->log, "root in the sandbox cannot make devices, and no flag allows it");
    }
}

void hint_from_output(struct report *report, const struct capture *const captures[2], const struct strings *argv)
{
    if (report->outcome != OUTCOME_EXITED || report->exit_code == 0 || !report->plan->is_isolated)
        return;
    struct clues clues = clues_gather(&report->arena, captures, &report->plan->env);
    if (hint_apt(report, clues.text))
        return;
    hint_image_cache(report, clues.text);
    hint_ssh(report, clues.text);
    struct clue clue = CLUE_OF(&clues, EROFS);
    if (clue.line && !hint_unseen_home(report, clue))
        hint_read_only(report, path_in(report, clue));
    if (!clue.line && !hint_any_restriction(report, CLUE_OF(&clues, EBUSY), true) &&
        !hint_any_restriction(report, CLUE_OF(&clues, EACCES), false))
        hint_needs_root(report, CLUE_OF(&clues, EACCES));
    hint_own_file(report, path_in(report, CLUE_OF(&clues, EBUSY)));
    hint_missing_capability(report, &clues);
    if ((clue = CLUE_OF(&clues, ENOSPC)).line)
        hint_no_space(report, clue);
    if ((clue = CLUE_OF(&clues, EXDEV)).line)
        hint_rename(report, clue);
    if (!report->policy->is_served && !hint_not_found(report, &clues) && report->exit_code != EXIT_NOT_FOUND)
        hint_missing_file(report, &clues);
    obstacles_guess(report, &clues, argv);
}
