/* Which of a stage's changes git would ignore. */
#pragma once

#include "storage/scan.h"

/*
 * Sets ignored_at in sorted changes. excludes is the user's core.excludesFile, or "". The changes that stay unmarked
 * can be applied without the marked ones.
 */
bool ignore_mark(const struct store *store, const char *excludes, struct changes *changes, cordon_error **error);
