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

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define SEARCHED_BYTES 16384
#define FIRST_LINE_LIMIT 256
#define FULL_DISK_BYTES ((uint64_t)16 << 20)
#define EXIT_NOT_FOUND 127
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+@,="

/* As a shell would need it, since a hint gets pasted. */
static const char *quoted(struct arena *arena, const char *path)
{
    if (!path[strspn(path, PLAIN_CHARACTERS)])
        return path;
    const char *text = "'";
    for (const char *quote; (quote = strchr(path, '\'')); path = quote + 1)
        text = arena_format(arena, "%s%.*s'\\''", text, (int)(quote - path), path);
    return arena_format(arena, "%s%s'", text, path);
}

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
                   quoted(arena, may_propose(report, grant) ? grant : unseen));
    return true;
}

/* The last line that holds the phrase, in any case, or NULL. */
static const char *last_line_with(struct arena *arena, const char *text, const char *phrase)
{
    const char *last = NULL;
    for (const char *found = text; (found = strcasestr(found, phrase)); found++)
        last = found;
    if (!last)
        return NULL;
    while (last > text && last[-1] != '\n')
        last--;
    return arena_copy_bytes(arena, last, strcspn(last, "\n"));
}

/* The last word before the phrase, as in "sh: 1: cannot create PATH: phrase". */
static const char *word_before(struct arena *arena, const char *line, const char *phrase)
{
    const char *end = strcasestr(line, arena_format(arena, ": %s", phrase));
    const char *start = end;
    while (start && start > line && start[-1] != ' ')
        start--;
    return start != end ? arena_copy_bytes(arena, start, (size_t)(end - start)) : NULL;
}

/* The path that a message is about, as it would be inside, or NULL. A move or a copy names its target last. */
static const char *path_in(struct report *report, const char *line, const char *phrase)
{
    static const char *const quotes[][2] = {{"'", "'"}, {"\"", "\""}, {"`", "`"}, {"\u2018", "\u2019"}};
    const char *name = NULL;
    for (size_t i = 0; !name && i < COUNT_OF(quotes); i++) {
        const char *opening = arena_format(&report->arena, " %s", quotes[i][0]);
        for (const char *start, *end = line;
             opening[0] && (start = strstr(end, opening)) && (end = strstr(start + strlen(opening), quotes[i][1]));)
            name = arena_copy_bytes(&report->arena, start + strlen(opening), (size_t)(end - start) - strlen(opening));
    }
    if (!name)
        name = word_before(&report->arena, line, phrase);
    return name && name[0] ? path_join(&report->arena, report->plan->directory, name) : NULL;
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
        report_suggest(report, "%s cannot be written in the sandbox; --write %s allows it", path, quoted(arena, path));
    else if (may_propose(report, place.folder) && !path_within(report->policy->workspace, place.folder))
        report_suggest(report, "%s cannot be written in the sandbox; --write %s allows it", path,
                       quoted(arena, place.folder));
    else
        report_suggest(report, "%s lies outside the workspace; make it first, and --write %s allows writing it", path,
                       quoted(arena, path));
}

static void hint_read_only(struct report *report, const char *path)
{
    const struct mount *cover = path ? mount_covering(&report->plan->mounts, path) : NULL;
    if (!path || path_within(path, report->plan->workspace)) {
        if (report->policy->access == WORKSPACE_READ_ONLY && !(cover && cover->writable))
            report_suggest(report, "the workspace is read-only; cordon build, or --policy workspace-write, "
                                   "lets the command write there");
        else if (cover && text_equal(cover->reason, "--protect"))
            report_suggest(report, "%s is read-only because of --protect", path);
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

static void hint_no_space(struct report *report, const char *path)
{
    const struct mount *cover = path ? mount_covering(&report->plan->mounts, path) : NULL;
    struct statvfs disk;
    bool is_disk_full = report->policy->access != WORKSPACE_READ_ONLY &&
                        statvfs(report->policy->workspace, &disk) == 0 &&
                        (uint64_t)disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES;
    if (!report->policy->limits.tmp_size || (path && text_equal(path, "/dev/full")))
        return;
    char size[32];
    if (!is_disk_full || (cover && cover->kind == MOUNT_SCRATCH))
        report_suggest(report,
                       "/tmp, /var/tmp, /dev/shm and HOME hold %s each; if one of them is full, raise --tmp-size",
                       units_format_size(size, report->policy->limits.tmp_size));
}

/* The end of stderr as one text. */
static const char *kept_errors(struct arena *arena, const struct capture *capture)
{
    const struct buffer *parts[] = {&capture->head, &capture->tail};
    char *text = arena_alloc(arena, COUNT_OF(parts) * SEARCHED_BYTES + 1);
    size_t used = 0;
    for (size_t i = 0; text && i < COUNT_OF(parts); i++) {
        size_t length = parts[i]->length;
        for (size_t at = length > SEARCHED_BYTES ? length - SEARCHED_BYTES : 0; at < length; at++)
            if (parts[i]->bytes[at])
                text[used++] = parts[i]->bytes[at];
    }
    return text ? text : "";
}

void hint_from_output(struct report *report, const struct capture *stderr_capture)
{
    static const char *const not_found[] = {"command not found", "not found", "No such file or directory"};
    static const char read_only[] = "Read-only file system";
    static const char no_space[] = "No space left on device";
    if (report->outcome != OUTCOME_EXITED || report->exit_code == 0 || !report->plan->is_isolated)
        return;
    struct arena *arena = &report->arena;
    const char *errors = kept_errors(arena, stderr_capture);
    const char *line = last_line_with(arena, errors, read_only);
    if (line)
        hint_read_only(report, path_in(report, line, read_only));
    line = last_line_with(arena, errors, no_space);
    if (line)
        hint_no_space(report, path_in(report, line, no_space));

    /* make passes a shell's status on in words. */
    bool lacks_program = report->exit_code == EXIT_NOT_FOUND || strstr(errors, "Error 127");
    for (size_t i = 0; lacks_program && i < COUNT_OF(not_found); i++) {
        line = last_line_with(arena, errors, not_found[i]);
        const char *program = line ? word_before(arena, line, not_found[i]) : NULL;
        if (program && hint_missing_program(report, program))
            return;
    }
}
