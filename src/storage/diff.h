/* A stage's changes as a patch for `git apply`, as a summary, or as JSON. */
#pragma once

#include "storage/selection.h"

/* A file that is too large for a patch is left out of it, with a warning. */
bool diff_write(const struct selection *selection, const struct planted *planted, const struct log *log,
                cordon_diff_format format, struct buffer *out, cordon_error **error);
