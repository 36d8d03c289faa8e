/* What a user does with a stage between runs. The public functions are in cordon.h. */
#pragma once

#include "base/log.h"
#include "storage/selection.h"

struct review {
    struct choice choice;
    const struct plan *plan; /* of a run today, whose protected paths count too; or NULL */
    bool is_lent;            /* by a sandbox that is paused, and whose layers must stay as they are */
    bool is_unnamed;         /* the stage of one atomic run, which has reported what may run unasked */
};

/* For a held or lent stage. A held one with nothing left is removed. */
bool review_apply(const struct store *store, const struct review *review, const struct log *log, cordon_error **error);
bool review_is_half_applied(const struct store *store);
/* Refuses while an apply is half done. */
bool review_check_finished(const struct store *store, cordon_error **error);
