/* What a user does with a stage between runs. The public functions are in cordon.h. */
#pragma once

#include "base/log.h"
#include "storage/scan.h"

/* For a held stage. paths, or NULL for all, are relative to the workspace. A stage with nothing left is removed. */
bool review_apply(const struct store *store, const struct strings *paths, struct strings protected,
                  const struct log *log, cordon_error **error);
/* Refuses while an apply is half done. */
bool review_check_finished(const struct store *store, cordon_error **error);
