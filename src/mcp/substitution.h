/* The ${...} forms of a servers file. */
#pragma once

#include "base/caller.h"
#include "base/json.h"

struct mcp_scope {
    const struct caller *caller;
    const char *project; /* ${workspaceFolder} */
    json_object *inputs; /* VS Code's list, or NULL */
};

/* The text with each form filled in, or NULL. key names it in errors. Values that may be secret go to filled. */
const char *mcp_substitute(struct arena *arena, const struct mcp_scope *scope, const char *key, const char *text,
                           struct strings *filled, cordon_error **error);
