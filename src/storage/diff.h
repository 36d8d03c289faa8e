/* A stage's changes as a patch for `git apply`, as a summary, or as JSON. */
#pragma once

#include "storage/scan.h"

bool diff_write(const struct store *store, const struct changes *changes, const struct strings *protected,
                cordon_diff_format format, struct buffer *out, cordon_error **error);
