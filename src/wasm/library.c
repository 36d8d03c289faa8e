#include "wasm/library.h"

#include "base/path.h"
#include "base/text.h"
#include "wire/wasm_messages.h"

#include <glob.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

#define VARIABLE "CORDON_WASMTIME"
#define INSTALL "pip install 'wasmtime>=%d,<%d'"

struct search {
    struct arena *arena;
    const struct policy *policy; /* NULL while the place is trusted, wherever it lies */
    struct wasm_library *found;
    struct wasm_library unknown; /* the first of another version */
    const char *distrusted;      /* the first that a command could have written */
};

/* These variables choose code to load, so a set-user-ID program ignores them. */
static const char *secure_variable(const struct policy *policy, const char *name)
{
    return getauxval(AT_SECURE) ? NULL : caller_variable(&policy->caller, name);
}

static struct strings matches(struct arena *arena, const char *folder, const char *pattern)
{
    const char *literal = "";
    while (*folder) {
        size_t plain = strcspn(folder + 1, "*?[\\") + 1;
        literal = arena_format(arena, "%s%s%.*s", literal, *folder == '/' ? "" : "\\", (int)plain, folder);
        folder += plain;
    }
    struct strings paths = {0};
    glob_t found = {0};
    if (glob(arena_format(arena, "%s/%s", literal, pattern), 0, NULL, &found) == 0)
        for (size_t i = found.gl_pathc; i > 0; i--)
            strings_add(arena, &paths, found.gl_pathv[i - 1]);
    globfree(&found);
    return paths;
}

static bool is_open_to_commands(const struct search *search, const char *path)
{
    if (!search->policy)
        return false;
    list_each (folder, &search->policy->write) {
        const char *real = path_resolve(search->arena, *folder);
        if (real && path_within(path, real))
            return true;
    }
    return !text_equal(search->policy->workspace, "/usr") && path_within(path, search->policy->workspace);
}

/* The library cannot be asked for its version, but the package's record is named after it. */
static bool try_packages(struct search *search, const char *folder)
{
    struct arena *arena = search->arena;
    struct utsname machine;
    if (uname(&machine) != 0)
        return false;
    const char *name = arena_format(arena, "%s/wasmtime/linux-%s/_libwasmtime.so", folder, machine.machine);
    struct wasm_library library = {path_resolve(arena, name), .version = "of no known version"};
    if (!library.path)
        return false;
    if (is_open_to_commands(search, library.path) || is_open_to_commands(search, name)) {
        search->distrusted = search->distrusted ? search->distrusted : folder;
        return false;
    }
    struct strings records = matches(arena, folder, "wasmtime-[0-9]*.dist-info");
    if (records.count == 1 && !arena->failed) {
        const char *version = text_after(path_name(records.items[0]), "wasmtime-");
        library.version = arena_copy_bytes(arena, version, strlen(version) - strlen(".dist-info"));
        library.major = strtoul(version, NULL, 10);
    }
    bool is_known = library.major >= WASMTIME_OLDEST && library.major <= WASMTIME_NEWEST;
    if (is_known)
        *search->found = library;
    else if (!search->unknown.path)
        search->unknown = library;
    return is_known;
}

static bool try_prefix(struct search *search, const char *prefix)
{
    struct strings folders = matches(search->arena, prefix, "lib*/python3*/*-packages");
    list_each (folder, &folders)
        if (try_packages(search, *folder))
            return true;
    return false;
}

static bool try_interpreters(struct search *search)
{
    struct arena *arena = search->arena;
    const char *path = secure_variable(search->policy, "PATH");
    struct strings entries = {0};
    strings_split(arena, &entries, path ? path : "", ":");
    list_each (entry, &entries) {
        if ((*entry)[0] != '/')
            continue;
        const char *prefix = path_join(arena, *entry, "..");
        /* pyenv's shims can start any interpreter in the versions folder beside them. */
        struct strings prefixes = {0};
        if (text_equal(path_name(*entry), "shims"))
            prefixes = matches(arena, prefix, "versions/*");
        strings_add(arena, &prefixes, prefix);
        list_each (each, &prefixes)
            if (try_prefix(search, *each))
                return true;
    }
    const char *home = secure_variable(search->policy, "HOME");
    return home && home[0] == '/' && try_prefix(search, path_join(arena, home, ".local"));
}

/* The library itself, any folder above it up to the one that holds the package, or a virtual environment. */
static bool try_named(struct search *search, const char *named)
{
    const char *path = path_join(search->arena, "/", named);
    if (try_prefix(search, path))
        return true;
    for (int up = 0; up <= 3; up++, path = path_parent(search->arena, path))
        if (access(named, F_OK) == 0 && try_packages(search, path))
            return true;
    return false;
}

static bool explain_absence(const struct search *search, const char *named, cordon_error **error)
{
    if (search->unknown.path)
        error_set(error, ERROR_UNSUPPORTED, "%s is Wasmtime %s, and cordon knows the C API of versions %d to %d",
                  search->unknown.path, search->unknown.version, WASMTIME_OLDEST, WASMTIME_NEWEST);
    else if (named)
        error_set(error, ERROR_NOT_FOUND, VARIABLE " (%s) is not an absolute path to the wasmtime package", named);
    else if (search->distrusted) {
        error_set(error, ERROR_DENIED, "the only Wasmtime is in %s, where a command could have put it",
                  search->distrusted);
        error_hint(error, "if you trust it, set " VARIABLE "=%s", search->distrusted);
    } else
        error_set(error, ERROR_NOT_FOUND, "Wasmtime, which runs WebAssembly modules, is not installed");
    error_hint(error, "run " INSTALL ", and set " VARIABLE " to its site-packages folder unless that Python is on PATH",
               WASMTIME_OLDEST, WASMTIME_NEWEST + 1);
    return false;
}

bool wasm_library_find(struct arena *arena, const struct policy *policy, const char *helper, struct wasm_library *found,
                       cordon_error **error)
{
    struct search search = {arena, .found = found};
    const char *named = secure_variable(policy, VARIABLE);
    if (named && named[0])
        return (named[0] == '/' && try_named(&search, named)) || explain_absence(&search, named, error);

    /* A wheel puts the helper in PREFIX/libexec/cordon, and in SITE-PACKAGES/cordon/libexec/cordon. */
    const char *prefix = path_join(arena, helper, "../../..");
    if (try_prefix(&search, prefix) ||
        (text_ends_with(prefix, "-packages/cordon") && try_packages(&search, path_parent(arena, prefix))))
        return true;
    search.policy = policy;
    return try_interpreters(&search) || explain_absence(&search, NULL, error);
}
