/* What a user does with a stage between runs. The public functions are in cordon.h. */
#pragma once

#include "base/log.h"
#include "storage/scan.h"

struct review {
    const struct strings *paths; /* relative to the workspace, or NULL for all */
    struct strings protected;
    bool is_unnamed; /* the stage of one atomic run, which has reported what may run unasked */
};

/* For a held stage. A stage with nothing left is removed. */
bool review_apply(const struct store *store, const struct review *review, const struct log *log, cordon_error **error);
/* Refuses while an apply is half done. */
bool review_check_finished(const struct store *store, cordon_error **error);
