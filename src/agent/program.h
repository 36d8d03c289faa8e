/* Finding an agent's program on this machine, and the files that it needs. */
#pragma once

#include "agent/profile.h"

/* The absolute path, with links not followed; or NULL. It looks on PATH, in the profile's places, and in wheels. */
const char *program_find(struct arena *arena, const struct caller *caller, const struct profile *profile);
void program_fail_missing(const struct profile *profile, cordon_error **error);
/*
 * Adds the paths to show for program (or NULL), and returns the path to run. Nothing that the workspace leads to is
 * among them, nor the agent's own folders.
 */
const char *program_needs(struct arena *arena, const struct caller *caller, const struct profile *profile,
                          const char *workspace, const char *program, struct strings *paths);
