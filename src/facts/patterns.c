/*
 * Finds what the patterns of --hide and --protect match. glob(3) has no "**", no bound, and follows links.
 * A folder is listed once a pattern, with the set of the pattern's parts that could match next.
 */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/credentials.h"
#include "facts/facts.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

/* These two hold for all patterns together. Each match costs a mount and a descriptor. */
#define ENTRY_LIMIT 2000000
#define MATCH_LIMIT 500
#define DEPTH_LIMIT 128

struct walk {
    struct arena *arena;
    const struct path_patterns *all;
    const struct path_pattern *pattern;
    struct locations *found;
    size_t entries, matches;
    cordon_error **error;
};

static uint64_t bit(size_t index)
{
    return UINT64_C(1) << index;
}

/* "**" may stand for no folder at all. */
static uint64_t with_skips(const struct strings *parts, uint64_t states)
{
    for (size_t i = 0; i + 1 < parts->count; i++)
        if ((states & bit(i)) && text_equal(parts->items[i], "**"))
            states |= bit(i + 1);
    return states;
}

static uint64_t advance(const struct strings *parts, uint64_t states, const char *name)
{
    uint64_t next = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const char *part = parts->items[i];
        if (!(states & bit(i)))
            continue;
        if (text_equal(part, "**") && i + 1 < parts->count)
            next |= text_equal(name, ".git") ? 0 : bit(i);
        else if (text_equal(part, name) || fnmatch(part, name, 0) == 0) /* a folder may be called [id] */
            next |= bit(i + 1);
    }
    return with_skips(parts, next);
}

/* Whether the pattern matches the path, or a folder above it. */
static bool covers(struct arena *arena, const struct path_pattern *pattern, const char *path)
{
    const char *rest = path_below(path, pattern->base);
    if (!rest)
        rest = path_below(path, locate(arena, "/", pattern->base).path);
    if (!rest)
        return false;
    struct strings names = {0};
    strings_split(arena, &names, rest, "/");
    uint64_t states = with_skips(&pattern->parts, bit(0));
    for (size_t i = 0; i < names.count && !(states & bit(pattern->parts.count)); i++)
        states = advance(&pattern->parts, states, names.items[i]);
    return states & bit(pattern->parts.count);
}

/* A path that was named outright has no pattern, and yields only to the caller. An untrusted file undoes only its own.
 */
static bool may_undo(const struct path_pattern *exception, const struct path_pattern *pattern)
{
    if (!pattern)
        return exception->is_callers;
    return pattern->hides &&
           (!exception->untrusted_file ||
            (pattern->untrusted_file && text_equal(exception->untrusted_file, pattern->untrusted_file)));
}

static bool is_excepted(const struct walk *walk, const char *path)
{
    list_each (exception, walk->all)
        if (exception->is_exception && may_undo(exception, walk->pattern) && covers(walk->arena, exception, path))
            return true;
    return false;
}

static bool give_up(struct walk *walk, const char *what, int limit)
{
    return fail_with_hint(walk->error, ERROR_INVALID, "start the pattern at a deeper folder, or name whole folders",
                          "the pattern '%s' passes the limit of %d %s", walk->pattern->text, limit, what);
}

/* A folder that cannot be listed is passed over only if the command could neither enter it nor change its mode. */
static bool may_pass_over(int above, const char *name)
{
    int cause = errno;
    struct stat status;
    bool is_shut = cause == EACCES && fstatat(above, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                   status.st_uid != geteuid() && faccessat(above, name, X_OK, AT_EACCESS) != 0;
    errno = cause;
    return is_shut || cause == ENOENT || cause == ENOTDIR || cause == ELOOP;
}

static bool search(struct walk *walk, int above, const char *name, const char *path, uint64_t states, unsigned depth)
{
    auto_dir DIR *dir = folder_open(above, name);
    if (!dir)
        return may_pass_over(above, name) ||
               fail_with_cause(walk->error, errno, ERROR_DENIED, "make that folder readable, or narrow the pattern",
                               "cannot search %s for '%s': %s", path, walk->pattern->text, text_of_errno(errno));
    if (depth > DEPTH_LIMIT)
        return give_up(walk, "levels of folders", DEPTH_LIMIT);

    const struct strings *parts = &walk->pattern->parts;
    for (const struct dirent *entry; (entry = folder_next(dir));) {
        if (++walk->entries > ENTRY_LIMIT)
            return give_up(walk, "names to look at", ENTRY_LIMIT);
        uint64_t next = advance(parts, states, entry->d_name);
        if (next & bit(parts->count)) {
            if (is_excepted(walk, path_join(walk->arena, path, entry->d_name)))
                continue;
            if (++walk->matches > MATCH_LIMIT)
                return give_up(walk, "matches", MATCH_LIMIT);
            list_add(walk->arena, walk->found, locate(walk->arena, path, entry->d_name));
        } else if (next && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
                   !search(walk, dirfd(dir), entry->d_name, path_join(walk->arena, path, entry->d_name), next,
                           depth + 1)) {
            return false;
        }
    }
    return errno == 0 || fail_errno(walk->error, "cannot search %s for '%s'", path, walk->pattern->text);
}

/* The workspace is searched once, however many sources say @secrets. Each source has its own exceptions. */
static bool gather_credentials(struct walk *walk, const char *workspace, struct locations *hidden)
{
    bool is_asked = false;
    list_each (pattern, walk->all)
        is_asked |= pattern->is_secrets;
    struct locations found = {0};
    if (is_asked && !credential_files_find(walk->arena, workspace, &found, walk->error))
        return false;
    list_each (file, &found) {
        list_each (pattern, walk->all) {
            walk->pattern = pattern;
            if (!pattern->is_secrets || is_excepted(walk, file->name) || is_excepted(walk, file->path))
                continue;
            if (++walk->matches > MATCH_LIMIT)
                return fail_with_hint(walk->error, ERROR_INVALID, "leave a folder out with --hide '!FOLDER'",
                                      SECRETS_GROUP " passes the limit of %d matches at %s", MATCH_LIMIT, file->name);
            list_add(walk->arena, hidden, *file);
            break;
        }
    }
    return true;
}

static bool is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}

bool facts_gather_patterns(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    struct walk walk = {arena, &policy->patterns, .error = error};
    struct locations named = {0};
    list_each (hidden, &facts->hide)
        if (!is_excepted(&walk, hidden->name))
            list_add(arena, &named, *hidden);
    facts->hide = named;
    list_each (pattern, &policy->patterns) {
        if (pattern->is_exception || pattern->is_secrets)
            continue;
        const char *base = locate(arena, policy->workspace, pattern->base).path;
        walk.pattern = pattern;
        walk.found = pattern->hides ? &facts->hide : &facts->protect;
        size_t before = walk.matches;
        if (!search(&walk, AT_FDCWD, base, base, with_skips(&pattern->parts, bit(0)), 0))
            return false;
        if (walk.matches == before && !is_ascii(pattern->text))
            strings_add_once(arena, &facts->idle_patterns, pattern->text);
    }
    return gather_credentials(&walk, policy->workspace, &facts->credentials);
}
