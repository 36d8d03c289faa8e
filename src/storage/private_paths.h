/* --private: paths of the workspace in whose place the command gets a file or folder of its home. */
#pragma once

#include "base/log.h"
#include "storage/home.h"

/* Before the facts are gathered: makes what is missing of the paths in the workspace, since a mount needs a place. */
void private_paths_prepare(struct arena *arena, const struct policy *policy, const struct features *features);
/* Makes their counterparts in the home, and fills facts->private_paths. A path that cannot be private is protected. */
bool private_paths_hold(const struct home *home, struct arena *arena, const struct policy *policy, struct facts *facts,
                        const struct log *log, cordon_error **error);
/* Has git ignore the paths, on both sides. */
void private_paths_exclude(struct arena *arena, const struct policy *policy, const struct facts *facts);
/* The host's git does not find the worktrees in a private folder, and would prune them unless they are locked. */
void private_paths_lock_worktrees(const struct policy *policy, const struct facts *facts);
