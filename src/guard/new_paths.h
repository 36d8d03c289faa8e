/* Judges by its content a path of git's that appeared while the command ran. Used only by the guard. */
#pragma once

#include "guard/guard_state.h"

/* Whether it stays. What does is protected from then on, and reported unless git ignores it. */
bool new_path_may_stay(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting);
/* Whether it is a repository's hooks folder, with nothing in it but samples, or a part of a new worktree. */
bool new_path_runs_nothing(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting);
/* Whether a config gives the submodule a URL, as `git submodule init` does before any clone. */
bool submodule_is_initialised(const struct guard *guard, const char *name);
