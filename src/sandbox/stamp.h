/* All that a sandbox is built from, as bytes to compare: its policy, its plan, and which files those name. */
#pragma once

#include "base/buffer.h"
#include "plan/plan.h"

struct stamp {
    bool is_wanted;
    struct features features; /* as probed, which opening may correct */
    struct buffer bytes;      /* failed if the files were too many to list */
};

/* Between planning and opening, so that no change can fall between the sandbox and its stamp unseen. */
void stamp_take(struct stamp *stamp, const struct plan *plan, const struct facts *facts);
/* For a sandbox that gets copies: waits until a further write must give a file a new time. */
void stamp_settle(const struct stamp *stamp);
bool stamp_equal(const struct stamp *a, const struct stamp *b);
