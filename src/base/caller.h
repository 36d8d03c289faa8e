/* Whom cordon works for. Only caller.c reads the process's environment, working directory and umask. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

struct caller {
    struct strings environment; /* "NAME=VALUE" */
    const char *directory;      /* with links followed; NULL if it is unknown */
    int directory_cause;        /* the errno that says why it is unknown */
    mode_t umask;               /* read it through caller_umask */
    bool has_environment, has_umask;
};

/* A copy of chosen, with the process's environment and directory where it has none. chosen may be NULL. */
struct caller caller_capture(struct arena *arena, const struct caller *chosen);
/* The caller's umask, or the process's if it has none. caller may be NULL. */
mode_t caller_umask(const struct caller *caller);
/* Replaces the environment with a copy of a list that NULL ends. Entries with no '=' are left out. */
void caller_set_environment(struct arena *arena, struct caller *caller, const char *const *environment);
const char *caller_directory(const struct caller *caller, cordon_error **error);
/* Puts the caller's directory before a relative path. Any other path, or NULL, comes back as it is. */
const char *caller_path(struct arena *arena, const struct caller *caller, const char *path);
/* The readable file of CAs that the caller's variables name, or NULL. */
const char *caller_ca_bundle(struct arena *arena, const struct caller *caller);

static inline const char *caller_variable(const struct caller *caller, const char *name)
{
    return variables_get(&caller->environment, name);
}
