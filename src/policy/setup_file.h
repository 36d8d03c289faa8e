/* Saves what cordon setup found in the user's config, by splicing, so that their comments and layout stay. */
#pragma once

#include "base/caller.h"
#include "base/json.h"

/* found maps a manager's name to its entry. Managers that it lacks keep what was saved for them before. */
bool setup_file_save(struct arena *arena, const struct caller *caller, json_object *found, cordon_error **error);
