/* Where the caller's own things are. Each is a normal path, which need not exist. */
#pragma once

#include "base/caller.h"

/* $HOME, else the passwd entry's, else NULL. */
const char *place_home(struct arena *arena, const struct caller *caller);
/* $XDG_CONFIG_HOME/cordon, or NULL when there is no home. */
const char *place_config(struct arena *arena, const struct caller *caller);
/* $XDG_STATE_HOME/cordon, or NULL when there is no home. */
const char *place_state(struct arena *arena, const struct caller *caller);
/* Makes a private folder of this name in the state folder, and returns its path with links followed. */
const char *place_make_state(struct arena *arena, const struct caller *caller, const char *name, cordon_error **error);
