#include "base/places.h"

#include "base/file.h"
#include "base/path.h"

#include <pwd.h>

const char *place_home(struct arena *arena, const struct caller *caller)
{
    const char *home = caller_variable(caller, "HOME");
    if (home && home[0] == '/')
        return path_join(arena, "/", home);

    struct passwd entry;
    struct passwd *found = NULL;
    char storage[4096];
    if (getpwuid_r(geteuid(), &entry, storage, sizeof storage, &found) != 0 || !found || found->pw_dir[0] != '/')
        return NULL;
    return path_join(arena, "/", found->pw_dir);
}

static const char *xdg_place(struct arena *arena, const struct caller *caller, const char *variable,
                             const char *below_home)
{
    const char *chosen = caller_variable(caller, variable);
    if (chosen && chosen[0] == '/')
        return path_join(arena, chosen, "cordon");
    const char *home = place_home(arena, caller);
    return home ? path_join(arena, home, below_home) : NULL;
}

const char *place_config(struct arena *arena, const struct caller *caller)
{
    return xdg_place(arena, caller, "XDG_CONFIG_HOME", ".config/cordon");
}

const char *place_state(struct arena *arena, const struct caller *caller)
{
    return xdg_place(arena, caller, "XDG_STATE_HOME", ".local/state/cordon");
}

const char *place_make_state(struct arena *arena, const struct caller *caller, const char *name, cordon_error **error)
{
    const char *state = place_state(arena, caller);
    const char *path = state ? path_join(arena, state, name) : NULL;
    const char *resolved = NULL;
    if (!arena_check(arena, error))
        return NULL;
    if (!path)
        error_set(error, ERROR_NOT_FOUND, "there is no home folder to keep cordon's state in");
    else if (!folder_make(AT_FDCWD, path, 0700) || !(resolved = path_resolve(arena, path)))
        error_set_errno(error, "cannot make %s", path);
    if (!resolved)
        error_hint(error, "set XDG_STATE_HOME to a folder that you can write");
    return arena_check(arena, error) ? resolved : NULL;
}
