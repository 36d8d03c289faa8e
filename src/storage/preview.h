/* Reads a stage without changing it, also while a sandbox holds it. */
#pragma once

#include "base/log.h"
#include "storage/selection.h"

/* Ends each chosen path in the request to cordon-image. No path holds it. */
#define PREVIEW_PATH_END "//"
#define PREVIEW_LIMIT ((size_t)1 << 30)

/* Fills text, which is empty, with the diff, or only counts the changes if text is NULL. */
bool preview_stage(const struct store *store, const struct choice *choice, const struct log *log,
                   cordon_diff_format format, struct buffer *text, uint64_t *count, cordon_error **error);
/* The same with this process's own rights. */
bool preview_in_process(const struct store *store, const struct choice *choice, const struct log *log,
                        cordon_diff_format format, struct buffer *text, uint64_t *count, cordon_error **error);
/* Whether the stage holds files of the sandbox's other users. */
bool preview_needs_root_inside(const struct store *store);
