#include "facts/credentials.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"
#include "facts/git_index.h"
#include "policy/document.h"

#include <fnmatch.h>
#include <sys/stat.h>

#define ENTRY_LIMIT 5000000
#define DEPTH_LIMIT 128
#define PAIR_COUNT 1024
#define KEY_FILE_LIMIT ((size_t)1 << 20)

/* The tables rule out nearly every name of a tree by two of its bytes, since fnmatch is too slow for all of them. */
struct name_globs {
    struct strings list;
    bool ends[PAIR_COUNT];   /* of the globs that end in two plain bytes */
    bool starts[PAIR_COUNT]; /* of the others, if they start so */
    bool has_others;
};

struct search {
    struct arena *arena;
    struct name_globs files, keys, folders, except, skip, skip_with;
    const char *workspace;
    size_t entries;
    cordon_error **error;
};

static size_t pair_at(const char *text)
{
    return ((size_t)(unsigned char)text[0] * 37 + (unsigned char)text[1]) % PAIR_COUNT;
}

/* The only wildcard in the table is the star. */
static struct name_globs read_globs(struct arena *arena, json_object *table, const char *key)
{
    struct name_globs globs = {0};
    document_strings(arena, json_get(table, key), key, &globs.list, NULL);
    list_each (glob, &globs.list) {
        size_t length = strlen(*glob);
        if (length >= 2 && !strchr(*glob + length - 2, '*'))
            globs.ends[pair_at(*glob + length - 2)] = true;
        else if (strcspn(*glob, "*") >= 2)
            globs.starts[pair_at(*glob)] = true;
        else
            globs.has_others = true;
    }
    return globs;
}

static bool fits_stars(const char *glob, const char *name)
{
    const char *tail = strrchr(glob, '*') + 1;
    return strncmp(glob, name, strcspn(glob, "*")) == 0 && text_ends_with(name, tail) && fnmatch(glob, name, 0) == 0;
}

static bool matches(const struct name_globs *globs, const char *name)
{
    size_t length = strlen(name);
    if (!globs->has_others &&
        (length < 2 || !(globs->ends[pair_at(name + length - 2)] || globs->starts[pair_at(name)])))
        return false;
    list_each (glob, &globs->list)
        if (text_equal(*glob, name) || (strchr(*glob, '*') && fits_stars(*glob, name)))
            return true;
    return false;
}

/* A CA bundle, a certificate or a public key. */
static bool is_public(int folder, const char *name)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(KEY_FILE_LIMIT);
    if (!file_read(folder, name, &content))
        return false;
    const char *text = buffer_text(&content);
    return strlen(text) == content.length && strstr(text, "-----BEGIN ") && !strstr(text, "PRIVATE KEY") &&
           (strstr(text, "CERTIFICATE") || strstr(text, "PUBLIC KEY"));
}

static bool is_credential(const struct search *search, int folder, const char *name, bool is_folder)
{
    if (is_folder)
        return matches(&search->folders, name);
    bool is_named = matches(&search->files, name);
    return (is_named || matches(&search->keys, name)) && !matches(&search->except, name) &&
           (is_named || !is_public(folder, name));
}

/* Keeps those that the repository at top does not list. A link is judged by the file that it leads to. */
static void drop_tracked(struct arena *arena, const char *top, struct locations *found, size_t first)
{
    struct strings paths = {0};
    for (size_t i = first; i < found->count; i++)
        if (path_below(found->items[i].path, top) && !text_equal(found->items[i].path, top))
            list_add(arena, &paths, path_below(found->items[i].path, top));
    if (!paths.count)
        return;
    const char *pointed = git_read_pointer(arena, top, ".git", "gitdir: ");
    auto_close int folder = open(pointed ? pointed : path_join(arena, top, ".git"), O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int index = git_open(folder, "index");
    struct strings tracked = git_index_used_roots(arena, &(struct git_index){index, {folder, -1}}, &paths);
    size_t kept = first;
    for (size_t i = first; i < found->count; i++) {
        const char *path = path_below(found->items[i].path, top);
        if (!path || !strings_contain(&tracked, path))
            found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

static void add(struct search *search, const char *folder, const char *name, bool is_folder, struct locations *found)
{
    struct location location = locate(search->arena, folder, name);
    /* What a link leads to outside the workspace is not this search's to hide. */
    if (location.kind == (is_folder ? LOCATION_FOLDER : LOCATION_FILE) && path_within(location.path, search->workspace))
        list_add(search->arena, found, location);
}

static bool is_folder_entry(DIR *dir, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

static bool walk(struct search *search, int above, const char *name, const char *path, unsigned depth,
                 struct locations *found)
{
    auto_dir DIR *dir = folder_open(above, name);
    if (!dir) {
        /* What cannot be searched is hidden whole, since the command could change its mode. */
        if (errno == EACCES && depth)
            list_add(search->arena, found, locate(search->arena, path_parent(search->arena, path), name));
        return errno == EACCES || errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
               fail_errno(search->error, "cannot search %s for @secrets", path);
    }
    auto_arena struct arena local = {0};
    struct strings below = {0};
    size_t first = found->count;
    bool is_repository = false;
    bool is_generated = false;
    for (const struct dirent *entry; (entry = folder_next(dir));) {
        if (++search->entries > ENTRY_LIMIT || depth > DEPTH_LIMIT)
            return fail_with_hint(search->error, ERROR_INVALID, "name the files with --hide, in place of @secrets",
                                  "@secrets looks at %d names and %d levels of folders at most, and %s is past that",
                                  ENTRY_LIMIT, DEPTH_LIMIT, path);
        is_repository |= text_equal(entry->d_name, ".git");
        is_generated |= depth && matches(&search->skip_with, entry->d_name);
        bool is_folder = is_folder_entry(dir, entry);
        if (is_credential(search, dirfd(dir), entry->d_name, is_folder))
            add(search, path, entry->d_name, is_folder, found);
        if (is_folder && !matches(&search->skip, entry->d_name))
            strings_add(&local, &below, entry->d_name);
    }
    if (errno)
        return fail_errno(search->error, "cannot search %s for @secrets", path);
    for (size_t i = 0; i < below.count && !is_generated; i++)
        if (!walk(search, dirfd(dir), below.items[i], path_join(&local, path, below.items[i]), depth + 1, found))
            return false;
    if (is_repository)
        drop_tracked(search->arena, path, found, first);
    return arena_check(&local, search->error);
}

/* The workspace may be one folder of a repository. */
static void drop_tracked_above(struct arena *arena, const char *workspace, struct locations *found)
{
    for (const char *top = workspace; found->count && top[0] && top[1]; top = path_parent(arena, top)) {
        if (access(path_join(arena, top, ".git"), F_OK) != 0)
            continue;
        if (top != workspace)
            drop_tracked(arena, top, found, 0);
        return;
    }
}

bool credential_files_find(struct arena *arena, const char *workspace, struct locations *found, cordon_error **error)
{
    auto_json json_object *table = document_built_in("secrets", error);
    struct search search = {arena,
                            read_globs(arena, table, "files"),
                            read_globs(arena, table, "keys"),
                            read_globs(arena, table, "folders"),
                            read_globs(arena, table, "except"),
                            read_globs(arena, table, "skip"),
                            read_globs(arena, table, "skip_with"),
                            workspace,
                            .error = error};
    if (!table || !walk(&search, AT_FDCWD, workspace, workspace, 0, found))
        return false;
    drop_tracked_above(arena, workspace, found);
    return true;
}

void credential_files_ignore(struct arena *arena, const char *workspace, const struct locations *hidden,
                             struct git_facts *git)
{
    if (!git->folder || !hidden->count)
        return;
    const char *before = git->settings ? git->settings : "";
    struct git_settings settings = {0};
    git_config_parse(arena, before, strlen(before), &settings);
    const char *own = "";
    list_each (setting, &settings)
        list_each (copy, &git->copies)
            if (git_setting_is(setting, "core", "excludesfile") && text_equal(setting->value, copy->path))
                own = copy->content;
    auto_buffer struct buffer lines = BUFFER_UP_TO(GIT_FILE_LIMIT);
    list_each (file, hidden) {
        buffer_append_text(&lines, "\n/");
        for (const char *at = path_below(file->path, workspace); at && *at; at++)
            buffer_format(&lines, "%s%c", strchr("\\*?[ ", *at) ? "\\" : "", *at == '\n' ? '?' : *at);
    }
    const char *path = arena_format(arena, GIT_COPY_PREFIX "%zu", git->copies.count);
    list_add(arena, &git->copies, {path, arena_format(arena, "%s%s\n", own, buffer_text(&lines))});
    git->settings = arena_format(arena, "%s[core] excludesFile = %s\n", before, path);
}

const char *credentials_prefix(struct arena *arena, const struct caller *caller, const struct secret *secret)
{
    char start[64] = "";
    const char *value = secret->file ? start : caller_variable(caller, secret->variable);
    struct stat status;
    /* A pipe can be read only once, and that is for the proxy. */
    if (secret->file && stat(secret->file, &status) == 0 && S_ISREG(status.st_mode)) {
        auto_close int fd = open(secret->file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0 || read(fd, start, sizeof start - 1) < 0)
            return "";
    }
    if (!value)
        return "";
    if (text_after(value, "\xEF\xBB\xBF"))
        value += strlen("\xEF\xBB\xBF");
    value += strspn(value, " \t\r\n");

    auto_json json_object *table = document_built_in("secrets", NULL);
    json_object *prefixes = json_get(table, "prefixes");
    const char *longest = "";
    for (size_t i = 0; i < json_length(prefixes); i++) {
        const char *prefix = json_object_get_string(json_object_array_get_idx(prefixes, i));
        if (text_after(value, prefix) && value[strlen(prefix)] && strlen(prefix) > strlen(longest))
            longest = prefix;
    }
    explicit_bzero(start, sizeof start);
    return arena_copy(arena, longest);
}
