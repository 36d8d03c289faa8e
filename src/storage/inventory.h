/*
 * The work that is stored for all workspaces: stages, and remote changes that could not be applied. Each has an id,
 * HASH/NAME or returned/NAME, which does not depend on its workspace still being there.
 */
#pragma once

#include "base/caller.h"
#include "base/log.h"

#define RETURNED "returned"
/* A link in a folder of RETURNED, to the folder that the changes were meant for. */
#define RETURNED_TARGET "workspace"

struct stored_work {
    const char *id, *path;
    const char *workspace; /* NULL if it is unknown */
    bool is_stage, is_orphan;
};

struct inventory LIST_OF(struct stored_work);

/* Sorted by id. */
bool inventory_read(struct arena *arena, const struct caller *caller, struct inventory *inventory,
                    cordon_error **error);
bool inventory_discard(const struct caller *caller, const struct log *log, const char *id, cordon_error **error);
/* Finishes the applies and removals that were cut short, and counts them. */
bool inventory_collect(const struct caller *caller, const struct log *log, size_t *count, cordon_error **error);
