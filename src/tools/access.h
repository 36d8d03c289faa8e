/* What a command could do with one path of the host under a plan. It looks at the disk, and changes nothing. */
#pragma once

#include "plan/plan.h"

struct access {
    const char *path;   /* on the host */
    const char *inside; /* where the command ends up when it opens the path */
    bool is_visible;    /* it can be read */
    bool is_writable;   /* it can be changed, or made if it is missing */
    bool is_private;    /* the sandbox has something of its own there */
    const char *reason;
    const char *to_read, *to_write; /* a flag that would allow it, ready for a shell; or NULL */
};

/* A relative path starts at the policy's working directory. */
bool access_explain(struct arena *arena, const struct plan *plan, const struct facts *facts, const char *path,
                    struct access *access, cordon_error **error);
