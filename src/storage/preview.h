/* Reads a stage without changing it, also while a sandbox holds it. */
#pragma once

#include "base/log.h"
#include "storage/scan.h"

#define PREVIEW_LIMIT ((size_t)1 << 30)

/* Fills text, which is empty, with the diff, or only counts the changes if text is NULL. */
bool preview_stage(const struct store *store, const struct log *log, cordon_diff_format format, struct buffer *text,
                   uint64_t *count, cordon_error **error);
/* The same with this process's own rights. */
bool preview_in_process(const struct store *store, const struct log *log, cordon_diff_format format,
                        struct buffer *text, uint64_t *count, cordon_error **error);
