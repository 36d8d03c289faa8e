/*
 * Matches the folders of PATH against policies/toolchains.json. Only the caller's environment and files that no
 * command of this run can write are consulted: a path that enters the workspace or a --write folder is followed no
 * further.
 */
#include "base/json.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/facts.h"
#include "policy/document.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#define FOLDER_LIMIT 128 /* of PATH */
#define ENTRY_LIMIT 4096 /* read from one folder */
#define SHOWN_LIMIT 256
#define HOP_LIMIT 8 /* links from a program on PATH to its file */

static const char *const standard_folders[] = {
    "/usr/local/bin", "/usr/local/sbin", "/usr/bin",         "/usr/sbin", "/bin",
    "/sbin",          "/usr/games",      "/usr/local/games", "/snap/bin",
};

/* What programs in PREFIX/bin look for beside it. */
static const char *const prefix_parts[] = {"lib", "lib64", "libexec", "include", "share"};

struct toolchain {
    json_object *entry;
    const char *root; /* NULL for one that is known by a marker */
    bool is_active;
};

struct search {
    struct arena *arena;
    const struct policy *policy;
    const struct facts *facts;
    struct toolchain_facts *found;
    const char *home, *real_home;
    struct strings path;
    struct LIST_OF(struct toolchain) toolchains;
    struct strings prefixes; /* those already looked at */
};

static bool is_standard(const char *folder)
{
    for (size_t i = 0; i < COUNT_OF(standard_folders); i++)
        if (text_equal(folder, standard_folders[i]))
            return true;
    return false;
}

static bool lies_in(const struct locations *folders, const char *path)
{
    list_each (folder, folders)
        if (path_within(path, folder->path) || path_within(path, folder->name))
            return true;
    return false;
}

static bool is_in_system(const struct search *search, const char *path)
{
    const char *home = search->facts->home_in_system;
    return lies_in(&search->facts->system, path) && !(home && path_within(path, home));
}

static bool is_writable_inside(const struct search *search, const char *path)
{
    const char *git = search->facts->git.common;
    return path_within(path, search->policy->workspace) || lies_in(&search->facts->write, path) ||
           (git && path_within(path, git));
}

static bool is_trusted(const struct search *search, const struct location *location)
{
    list_each (link, &location->links)
        if (is_writable_inside(search, link->path))
            return false;
    return !is_writable_inside(search, location->path);
}

static bool is_too_wide(const struct search *search, const char *path)
{
    list_each (own, &search->facts->own)
        if (path_within(own->path, path) || path_within(path, own->path))
            return true;
    return folder_is_too_wide(search->arena, path, search->home) ||
           folder_is_too_wide(search->arena, path, search->real_home);
}

static struct location find(const struct search *search, const char *path)
{
    const char *rest = search->home ? path_below(path, search->home) : NULL;
    bool skips_home = rest && text_equal(search->home, search->real_home);
    return locate(search->arena, skips_home ? search->home : "/", path);
}

static void show_location(struct search *search, const struct location *location)
{
    struct locations *shown = &search->found->shown;
    if ((location->kind == LOCATION_FILE || location->kind == LOCATION_FOLDER) && shown->count < SHOWN_LIMIT &&
        is_trusted(search, location) && !is_too_wide(search, location->path) && !is_too_wide(search, location->name))
        list_add(search->arena, shown, *location);
}

static void show(struct search *search, const char *path)
{
    if (!path || is_in_system(search, path) || lies_in(&search->found->shown, path))
        return;
    struct location location = find(search, path);
    show_location(search, &location);
}

/* "$NAME/...", "~/..." or a path from root. NULL if the variable, the home folder or root is missing. */
static const char *expand_text(const struct search *search, const char *root, const char *text)
{
    if (text[0] == '$' || text[0] == '~') {
        size_t length = strcspn(text, "/");
        const char *name = arena_copy_bytes(search->arena, text + 1, length - 1);
        root = text[0] == '~' ? search->home : variables_get(&search->facts->environment, name);
        text += length + strspn(text + length, "/");
    } else if (text[0] == '/') {
        root = "/";
    }
    return root && root[0] == '/' ? path_join(search->arena, path_join(search->arena, "/", root), text) : NULL;
}

static const char *text_at(json_object *list, size_t index)
{
    return json_object_get_string(json_object_array_get_idx(list, index));
}

/* A list gives the first of its texts that can be expanded. */
static const char *expand(const struct search *search, const char *root, json_object *value)
{
    if (json_object_is_type(value, json_type_string))
        return expand_text(search, root, json_object_get_string(value));
    const char *path = NULL;
    for (size_t i = 0; !path && i < json_length(value); i++)
        path = expand_text(search, root, text_at(value, i));
    return path;
}

static void hide_file(struct search *search, const char *path)
{
    if (access(path, F_OK) != 0)
        return;
    struct location file = find(search, path);
    list_each (grant, &search->facts->read)
        if (text_equal(grant->path, file.path))
            return;
    if (location_exists(&file) && (!file.links.count || is_trusted(search, &file)))
        list_add(search->arena, &search->found->credentials, file);
}

/* One part of the pattern, not the first or the last, may be a star. */
static void hide(struct search *search, const char *root, const char *pattern)
{
    struct arena *arena = search->arena;
    const char *star = strchr(pattern, '*');
    if (!star) {
        hide_file(search, path_join(arena, root, pattern));
        return;
    }
    const char *folder = path_join(arena, root, arena_copy_bytes(arena, pattern, (size_t)(star - pattern)));
    auto_dir DIR *dir = opendir(folder);
    const struct dirent *entry;
    for (size_t i = 0; dir && i < ENTRY_LIMIT && (entry = readdir(dir)); i++)
        if (entry->d_name[0] != '.')
            hide_file(search, arena_format(arena, "%s/%s%s", folder, entry->d_name, star + 1));
}

/* The nearest such file above the workspace. A link could lead to anything, so it ends the search. */
static void show_above(struct search *search, const char *name)
{
    const char *folder = search->policy->workspace;
    while (!search->policy->mount_at && folder[0] && !text_equal(folder, "/")) {
        folder = path_parent(search->arena, folder);
        struct location file = locate(search->arena, folder, name);
        if (file.kind == LOCATION_FILE && !file.links.count)
            show_location(search, &file);
        if (location_exists(&file))
            return;
    }
}

static void show_in_home(struct search *search, const char *name)
{
    if (!search->home)
        return;
    struct location file = find(search, path_join(search->arena, search->home, name));
    if (file.kind == LOCATION_FILE && is_trusted(search, &file) && !is_too_wide(search, file.path))
        list_add(search->arena, &search->found->home_files, file);
}

static void set_variables(struct search *search, json_object *entry, const char *root)
{
    struct strings *variables = &search->found->variables;
    json_object *list = json_get(entry, "pass");
    for (size_t i = 0; i < json_length(list); i++)
        list_each (variable, &search->facts->environment)
            if (fnmatch(text_at(list, i), arena_copy_bytes(search->arena, *variable, strcspn(*variable, "=")), 0) == 0)
                variables_assign(search->arena, variables, *variable);
    json_object *set = json_get(entry, "set");
    if (!set)
        return;
    json_object_iter member;
    json_object_object_foreachC(set, member)
    {
        const char *value = expand(search, root, member.val);
        if (value)
            variables_set(search->arena, variables, member.key, value);
    }
}

static void activate(struct search *search, struct toolchain *toolchain, const char *root)
{
    json_object *entry = toolchain->entry;
    if (toolchain->is_active && toolchain->root)
        return;
    toolchain->is_active = true;
    json_object *list = json_get(entry, "show");
    for (size_t i = 0; i < json_length(list); i++)
        show(search, expand(search, root, json_object_array_get_idx(list, i)));
    list = json_get(entry, "hide");
    for (size_t i = 0; i < json_length(list); i++)
        hide(search, root, text_at(list, i));
    list = json_get(entry, "above");
    for (size_t i = 0; i < json_length(list); i++)
        show_above(search, text_at(list, i));
    list = json_get(entry, "home");
    for (size_t i = 0; i < json_length(list); i++)
        show_in_home(search, text_at(list, i));
    set_variables(search, entry, root);
}

enum match {
    MATCH_NONE,
    MATCH_WHOLE, /* the table says all that it needs */
    MATCH_LINKS, /* its programs may be links that lead elsewhere */
};

static enum match match_of(const struct toolchain *toolchain)
{
    return json_get_bool(toolchain->entry, "follow_links") ? MATCH_LINKS : MATCH_WHOLE;
}

static enum match match_roots(struct search *search, const struct location *location)
{
    enum match match = MATCH_NONE;
    list_each (toolchain, &search->toolchains) {
        const char *root = toolchain->root;
        if (!root || (!path_within(location->name, root) && !path_within(location->path, root)))
            continue;
        activate(search, toolchain, root);
        if (match < match_of(toolchain))
            match = match_of(toolchain);
    }
    return match;
}

/* folder holds programs. Shows the installation that it belongs to, if it belongs to one. */
static enum match match_prefix(struct search *search, const char *folder)
{
    struct arena *arena = search->arena;
    const char *prefix = path_parent(arena, folder);
    bool holds_shims = text_equal(path_name(folder), "shims");
    const char *key = holds_shims ? folder : prefix;
    if ((!holds_shims && !text_ends_with(folder, "bin")) || is_too_wide(search, prefix) ||
        strings_contain(&search->prefixes, key))
        return MATCH_NONE;
    list_add(arena, &search->prefixes, key);
    list_each (toolchain, &search->toolchains) {
        const char *marker = json_get_text(toolchain->entry, holds_shims ? "shims_marker" : "marker");
        const char *path = marker ? path_join(arena, prefix, marker) : NULL;
        if (!path || access(path, F_OK) != 0 || is_writable_inside(search, path))
            continue;
        activate(search, toolchain, prefix);
        return match_of(toolchain);
    }
    if (holds_shims)
        return MATCH_NONE;
    for (size_t i = 0; i < COUNT_OF(prefix_parts); i++)
        show(search, path_join(arena, prefix, prefix_parts[i]));
    hide(search, prefix, "etc/npmrc");
    return MATCH_NONE;
}

static void follow_links(struct search *search, const char *folder, unsigned depth);

/* Shows each step of the way from a link to its program. NOLINTNEXTLINE(misc-no-recursion): depth bounds it. */
static void follow_link(struct search *search, const char *folder, const char *name, unsigned depth)
{
    struct arena *arena = search->arena;
    struct location program = locate(arena, folder, name);
    struct stat status;
    if (program.kind != LOCATION_FILE || !is_trusted(search, &program) || stat(program.path, &status) != 0 ||
        !(status.st_mode & S_IXUSR))
        return;
    const char *lib = path_join(arena, folder, "../lib");
    if (path_within(program.path, lib))
        show(search, lib);

    const char *step = program.name;
    char content[PATH_MAX];
    for (unsigned hops = 0; hops < HOP_LIMIT; hops++) {
        ssize_t length = readlink(step, content, sizeof content);
        if (length <= 0)
            return;
        step = path_join(arena, path_parent(arena, step), arena_copy_bytes(arena, content, (size_t)length));
        if (is_in_system(search, step) || lies_in(&search->found->shown, step))
            continue;
        struct location home = find(search, path_parent(arena, step));
        struct location file = find(search, step);
        /* After a linked folder, ".." leads to the parent of the link's target. */
        if (!text_equal(file.path, program.path))
            break;
        if (match_roots(search, &home) == MATCH_NONE && match_prefix(search, home.name) == MATCH_LINKS && depth == 0)
            follow_links(search, home.path, depth + 1);
        show(search, step);
    }
    show(search, program.path);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void follow_links(struct search *search, const char *folder, unsigned depth)
{
    auto_dir DIR *dir = opendir(folder);
    const struct dirent *entry;
    for (size_t i = 0; dir && i < ENTRY_LIMIT && (entry = readdir(dir)); i++)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            follow_link(search, folder, entry->d_name, depth);
}

static void add_folder(struct search *search, const char *name)
{
    if (is_standard(name))
        return;
    /* The home folder may be the workspace, and its toolchains still need their variables. */
    if (is_writable_inside(search, name)) {
        match_roots(search, &(struct location){LOCATION_FOLDER, name, .path = name});
        return;
    }
    struct location folder = find(search, name);
    if (folder.kind != LOCATION_FOLDER || !is_trusted(search, &folder) || is_too_wide(search, folder.path) ||
        is_standard(folder.path))
        return;
    enum match match = match_roots(search, &folder);
    if (match == MATCH_NONE)
        match = match_prefix(search, folder.path);
    show_location(search, &folder);
    if (match != MATCH_WHOLE)
        follow_links(search, folder.path, 0);
}

/* Some managers keep their program in one place and what they install in another. */
static void match_programs(struct search *search)
{
    list_each (toolchain, &search->toolchains) {
        const char *program = json_get_text(toolchain->entry, "program");
        if (!program || toolchain->is_active || !toolchain->root || access(toolchain->root, F_OK) != 0)
            continue;
        list_each (folder, &search->path) {
            const char *path = path_join(search->arena, *folder, program);
            if (toolchain->is_active || access(path, X_OK) != 0)
                continue;
            struct location location = find(search, path);
            if (is_trusted(search, &location) || is_writable_inside(search, toolchain->root))
                activate(search, toolchain, toolchain->root);
        }
    }
}

/* False if PATH has only the standard folders. */
static bool read_path(struct search *search)
{
    const char *path = variables_get(&search->facts->environment, "PATH");
    struct strings names = {0};
    strings_split(search->arena, &names, path ? path : "", ":");
    bool has_others = false;
    list_each (name, &names) {
        if ((*name)[0] != '/' || search->path.count == FOLDER_LIMIT)
            continue;
        const char *folder = path_join(search->arena, "/", *name);
        strings_add_once(search->arena, &search->path, folder);
        has_others |= !is_standard(folder);
    }
    return has_others;
}

static bool holds(struct arena *arena, const char *folder, const char *name)
{
    return access(path_join(arena, folder, name), F_OK) == 0;
}

/* A Rust project may lie anywhere in the workspace, so a caller who has fetched crates is enough. */
static void find_cargo_home(struct search *search)
{
    struct arena *arena = search->arena;
    const struct policy *policy = search->policy;
    if (policy->access != WORKSPACE_READ_WRITE || policy->mount_at)
        return;
    const char *home = expand_text(search, NULL, "$CARGO_HOME");
    home = home ? home : expand_text(search, NULL, "~/.cargo");
    if (!home ||
        !(holds(arena, policy->workspace, "Cargo.toml") || holds(arena, policy->directory, "Cargo.toml") ||
          holds(arena, home, "registry")) ||
        is_too_wide(search, home))
        return;
    search->found->cargo_home = locate(arena, "/", home);
    search->found->cargo_bin = locate(arena, "/", path_join(arena, home, "bin"));
}

bool facts_gather_toolchains(struct arena *arena, const struct policy *policy, struct facts *facts,
                             cordon_error **error)
{
    struct search search = {arena, policy, facts, .found = &facts->toolchains};
    if (policy->image)
        return true;
    search.home = place_home(arena, &policy->caller);
    find_cargo_home(&search);
    if (!read_path(&search))
        return true;
    auto_json json_object *table = document_built_in("toolchains", error);
    if (!table)
        return false;
    search.real_home = search.home ? locate(arena, "/", search.home).path : NULL;

    json_object_iter member;
    json_object_object_foreachC(json_get(table, "toolchains"), member)
    {
        const char *root = expand(&search, NULL, json_get(member.val, "root"));
        list_add(arena, &search.toolchains, (struct toolchain){member.val, .root = root});
    }
    list_each (folder, &search.path)
        add_folder(&search, *folder);
    match_programs(&search);
    return true;
}
