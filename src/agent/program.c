#include "agent/program.h"

#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/toolchains.h"
#include "policy/reach.h"

#include <limits.h>
#include <sys/stat.h>

#define MARKER_DEPTH 3 /* folders above a program in which its package may start */
#define LAUNCHER_LIMIT 4096
#define HOP_LIMIT 8

static bool is_program(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_in_wheel(struct arena *arena, const char *prefix, const char *wheel)
{
    static const char *const package_folders[] = {"site-packages", "dist-packages"};
    const char *lib = path_join(arena, prefix, "lib");
    auto_dir DIR *dir = opendir(lib);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        for (size_t i = 0; text_after(entry->d_name, "python3") && i < COUNT_OF(package_folders); i++) {
            const char *path = arena_format(arena, "%s/%s/%s/%s", lib, entry->d_name, package_folders[i], wheel);
            if (is_program(path))
                return path;
        }
    }
    return NULL;
}

static struct strings path_folders(struct arena *arena, const struct caller *caller)
{
    const char *path = caller_variable(caller, "PATH");
    struct strings names = {0};
    struct strings folders = {0};
    strings_split(arena, &names, path ? path : "", ":");
    list_each (name, &names)
        if (**name == '/')
            strings_add_once(arena, &folders, path_join(arena, "/", *name));
    return folders;
}

static const char *find_on_path(struct arena *arena, const struct caller *caller, const char *name)
{
    struct strings folders = path_folders(arena, caller);
    list_each (folder, &folders) {
        const char *path = path_join(arena, *folder, name);
        if (is_program(path))
            return path;
    }
    return NULL;
}

const char *program_find(struct arena *arena, const struct caller *caller, const struct profile *profile)
{
    const char *path = strchr(profile->program, '/') ? profile_path(arena, caller, profile->program)
                                                     : find_on_path(arena, caller, profile->program);
    if (strchr(profile->program, '/') || path)
        return is_program(path) ? path : NULL;
    list_each (place, &profile->places)
        if (is_program(path = profile_path(arena, caller, *place)))
            return path;
    if (!profile->wheel)
        return NULL;

    /* A wheel may hold the program and install no command for it. */
    struct strings folders = path_folders(arena, caller);
    static const char *const off_path[] = {"$VIRTUAL_ENV/bin", "~/.local/bin"};
    for (size_t i = 0; i < COUNT_OF(off_path); i++)
        if ((path = profile_path(arena, caller, off_path[i])))
            strings_add_once(arena, &folders, path);
    list_each (folder, &folders)
        if (text_equal(path_name(*folder), "bin") &&
            (path = find_in_wheel(arena, path_parent(arena, *folder), profile->wheel)))
            return path;
    return NULL;
}

void program_fail_missing(const struct profile *profile, cordon_error **error)
{
    error_set(error, ERROR_NOT_FOUND, "%s is not installed: there is no program '%s'%s", profile->title,
              profile->program, strchr(profile->program, '/') ? "" : " on PATH");
    if (profile->install)
        error_hint(error, "add its folder to PATH, or install it: %s", profile->install);
    else
        error_hint(error, "add its folder to PATH, or give its full path as \"program\" in the profile");
}

struct needs {
    struct arena *arena;
    const struct caller *caller;
    const struct profile *profile;
    const char *workspace;
    struct strings *paths;
};

static bool holds(struct arena *arena, const char *folder, const char *other)
{
    const char *real = other ? path_resolve(arena, other) : NULL;
    return real && path_within(real, folder);
}

/* Where the path ends, or NULL if it is missing or the workspace had a say in that. */
static const char *follow(const struct needs *needs, const char *path)
{
    struct route route;
    bool is_followed = path && reach_follow(needs->arena, path, needs->workspace, &route, NULL);
    return is_followed && !route.touches_workspace && access(route.end, F_OK) == 0 ? route.end : NULL;
}

static void show(const struct needs *needs, const char *path)
{
    struct arena *arena = needs->arena;
    const char *real = follow(needs, path);
    const char *home = place_home(arena, needs->caller);
    if (!real || (path_within(path, "/usr") && path_within(real, "/usr")) || path_within(path, "/bin") ||
        folder_is_too_wide(arena, real, home ? path_resolve(arena, home) : NULL))
        return;
    list_each (folder, &needs->profile->config_folders)
        if (holds(arena, real, profile_path(arena, needs->caller, *folder)))
            return;
    list_each (shown, needs->paths)
        if (path_within(path, *shown))
            return;
    strings_add(arena, needs->paths, path);
}

static bool has_entry(struct arena *arena, const char *folder, const char *name)
{
    return access(path_join(arena, folder, name), F_OK) == 0;
}

/* The folder that was installed as a whole with this file, or NULL. */
static const char *package_of(const struct needs *needs, const char *file)
{
    struct arena *arena = needs->arena;
    /* Installers put a package's dependencies beside it, so the outermost of these folders is needed. */
    const char *modules = strstr(file, "/node_modules/");
    if (modules)
        return arena_copy_bytes(arena, file, (size_t)(modules - file) + strlen("/node_modules"));
    const char *wheel = needs->profile->wheel;
    if (wheel && text_ends_with(file, arena_format(arena, "-packages/%s", wheel)))
        return arena_copy_bytes(arena, file, strlen(file) - strlen(wheel) + strcspn(wheel, "/"));
    const char *folder = file;
    for (unsigned depth = 0; depth < MARKER_DEPTH; depth++) {
        folder = path_parent(arena, folder);
        list_each (marker, &needs->profile->markers)
            if (has_entry(arena, folder, *marker))
                return folder;
    }
    return NULL;
}

/* The absolute paths in a script's first lines: its interpreter, or the program that a launcher runs. */
static struct strings launched_by(struct arena *arena, const char *script)
{
    struct strings words = {0};
    struct strings programs = {0};
    char start[LAUNCHER_LIMIT + 1] = "";
    auto_close int fd = open(script, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || read(fd, start, LAUNCHER_LIMIT) < 2 || !text_after(start, "#!"))
        return programs;
    struct strings lines = {0};
    strings_split(arena, &lines, start + 2, "\n");
    list_each (line, &lines) {
        bool is_first = line == lines.items;
        if (is_first || text_after(*line, "exec ") || text_after(*line, "'''exec' "))
            strings_split(arena, &words, *line, is_first ? " \t" : strpbrk(*line, "\"'") ? "\"'" : " ");
    }
    list_each (word, &words)
        if (**word == '/' && is_program(*word))
            list_add(arena, &programs, path_join(arena, "/", *word));
    return programs;
}

/* A virtual environment, and the Python that it was made from. */
static void show_python(const struct needs *needs, const char *program)
{
    static const char *const parts[] = {"bin", "lib", "pyvenv.cfg"};
    struct arena *arena = needs->arena;
    const char *prefix = follow(needs, path_parent(arena, path_parent(arena, program)));
    if (!prefix || !has_entry(arena, prefix, "pyvenv.cfg"))
        return;
    /* pip.conf may hold a password. */
    bool has_settings = has_entry(arena, prefix, "pip.conf");
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        show(needs, has_settings ? path_join(arena, prefix, parts[i]) : prefix);

    /* The links that lead to it name it through other links, as with uv's folder for a minor version. */
    const char *python = path_join(arena, prefix, "bin/python");
    char content[PATH_MAX];
    for (unsigned hops = 0; hops < HOP_LIMIT; hops++) {
        ssize_t length = readlink(python, content, sizeof content);
        if (length <= 0)
            return;
        python = path_join(arena, path_parent(arena, python), arena_copy_bytes(arena, content, (size_t)length));
        if (path_within(python, prefix) || !text_equal(path_name(path_parent(arena, python)), "bin"))
            continue;
        show(needs, path_join(arena, python, ".."));
        show(needs, path_join(arena, python, "../../lib"));
    }
}

static const char *show_program(const struct needs *needs, const char *program)
{
    const char *file = follow(needs, program);
    if (!file)
        return NULL;
    show(needs, package_of(needs, file));
    show_python(needs, program);
    show_python(needs, file);
    show(needs, file);
    return file;
}

/* A version manager's one program tells by the name of its link what to run. Such links are shown with PATH. */
static bool is_shim(struct arena *arena, const char *program, const char *file)
{
    return text_equal(path_name(path_parent(arena, program)), "shims") || text_ends_with(file, "-shim");
}

const char *program_needs(struct arena *arena, const struct caller *caller, const struct profile *profile,
                          const char *workspace, const char *program, struct strings *paths)
{
    const struct needs needs = {arena, caller, profile, workspace, paths};
    list_each (path, &profile->read)
        show(&needs, profile_path(arena, caller, *path));
    const char *file = program ? show_program(&needs, program) : NULL;
    if (!file)
        return program;
    struct strings launched = launched_by(arena, file);
    list_each (other, &launched)
        show_program(&needs, *other);
    return is_shim(arena, program, file) ? program : file;
}
