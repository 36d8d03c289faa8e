/* Finds what a stage changes, at a cost that follows the stage's size and not the workspace's. */
#pragma once

#include "storage/apply.h"
#include "storage/store.h"

/*
 * The table of what the workspace held at each staged path. A row's first is set if the user had changed it by then.
 * Its second is the change time of a staged file that was the same as the workspace's, or 0. It is
 * ROW_APPLIED where an apply made a deletion, or set a folder's mode, while a sandbox held the stage.
 */
#define STAGE_RECORD "record"
#define ROW_APPLIED (-1)
#define STAGE_PROTECTED "protected"
/* A copy of git's index as the stage's commands first saw it. A stage may lack it. */
#define STAGE_INDEX "index"

/* Sorted by path. */
bool scan_changes(const struct store *store, struct changes *changes, cordon_error **error);
/* For a stage that is held and not mounted: also brings the record up to date, and drops needless copies. */
bool scan_settle(const struct store *store, cordon_error **error);
/* For a stage whose sandbox is paused, before an apply and after it: brings the record up to date. */
bool scan_record(const struct store *store, bool follows_apply, cordon_error **error);
/* Adds the paths that the stage's runs protected. */
bool scan_add_protected(const struct store *store, struct strings *protected, cordon_error **error);
/* The paths that sorted changes write. */
struct rows scan_written_paths(struct arena *arena, const struct changes *changes);
