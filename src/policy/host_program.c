#include "policy/host_program.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/reach.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SHEBANG_LIMIT 256

struct strings host_exposed_folders(struct arena *arena, const struct policy *policy)
{
    struct strings folders = {0};
    list_each (writable, &policy->write) {
        const char *resolved = path_resolve(arena, *writable);
        strings_add(arena, &folders, resolved ? resolved : *writable);
    }
    if (policy->workspace)
        strings_add(arena, &folders, policy->workspace);
    return folders;
}

bool host_path_is_exposed(struct arena *arena, const struct strings *exposed, const char *path)
{
    list_each (folder, exposed) {
        struct route route;
        if (!reach_follow(arena, path, *folder, &route, NULL) || route.touches_workspace ||
            path_within(route.end, *folder))
            return true;
    }
    return false;
}

bool host_text_is_exposed(struct arena *arena, const struct strings *exposed, const char *text)
{
    struct strings words = {0};
    strings_split(arena, &words, text, " \t\n:;,='\"<>|&()");
    list_each (word, &words)
        if (**word == '/' && host_path_is_exposed(arena, exposed, *word))
            return true;
    /* A folder's name may hold one of those characters. */
    list_each (folder, exposed)
        for (const char *at = text; (at = strstr(at, *folder)); at++)
            if (strchr("/:\"'", at[strlen(*folder)]))
                return true;
    return false;
}

static struct strings search_path(struct arena *arena, const struct caller *caller, const struct strings *exposed)
{
    struct strings all = {0};
    struct strings safe = {0};
    const char *path = caller_variable(caller, "PATH");
    strings_split(arena, &all, path ? path : "/usr/local/bin:/usr/bin:/bin", ":");
    list_each (folder, &all)
        if (**folder == '/' && !host_path_is_exposed(arena, exposed, *folder))
            strings_add(arena, &safe, *folder);
    return safe;
}

/* A script counts as exposed if its interpreter is, as that of a virtual environment in the workspace would be. */
static bool is_safe_program(struct arena *arena, const struct strings *exposed, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || access(path, X_OK) != 0 ||
        host_path_is_exposed(arena, exposed, path))
        return false;
    char line[SHEBANG_LIMIT] = "";
    auto_close int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, line, sizeof line - 1) < 0 || !text_after(line, "#!"))
        return true;
    line[strcspn(line, "\n")] = '\0';
    return !host_text_is_exposed(arena, exposed, line + 2);
}

const char *host_program_find(struct arena *arena, const struct caller *caller, const struct strings *exposed,
                              const char *name)
{
    if (strchr(name, '/'))
        return name[0] == '/' && is_safe_program(arena, exposed, name) ? name : NULL;
    struct strings folders = search_path(arena, caller, exposed);
    list_each (folder, &folders) {
        const char *path = arena_format(arena, "%s/%s", *folder, name);
        if (is_safe_program(arena, exposed, path))
            return path;
    }
    return NULL;
}

const char *host_search_path(struct arena *arena, const struct caller *caller, const struct strings *exposed)
{
    struct strings folders = search_path(arena, caller, exposed);
    const char *path = "";
    list_each (folder, &folders)
        path = arena_format(arena, "%s%s%s", path, path[0] ? ":" : "", *folder);
    return path;
}

struct strings host_program_environment(struct arena *arena, const struct caller *caller, const struct strings *exposed)
{
    struct strings env = {0};
    list_each (entry, &caller->environment)
        if (!host_text_is_exposed(arena, exposed, *entry))
            strings_add(arena, &env, *entry);
    variables_set(arena, &env, "PATH", host_search_path(arena, caller, exposed));
    return env;
}
