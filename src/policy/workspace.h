/* Finding the workspace and the working directory. git is never run: a repository can configure it to run anything. */
#pragma once

#include "base/caller.h"

/* The folder with links followed. kind, such as "workspace", and flag, which names another, are for errors. */
const char *workspace_resolve_folder(struct arena *arena, const char *path, const char *kind, const char *flag,
                                     cordon_error **error);
/* The top of the caller's own repository around directory, else directory. Never the home folder or one above it. */
const char *workspace_find(struct arena *arena, const struct caller *caller, const char *directory,
                           cordon_error **error);
