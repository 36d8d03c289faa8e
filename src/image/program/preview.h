/* The library's request to read a stage that holds files of the caller's subordinate ids. */
#pragma once

#include "base/log.h"

#include <stdint.h>

/*
 * FORMAT NAME PATH WORKSPACE LAYER SINCE FLAGS EXCLUDES PATHS: writes the diff of the stage whose folder it is given,
 * and counts its changes. FORMAT is a cordon_diff_format, or empty to count only. LAYER is copy or overlay. The last
 * three are a struct choice.
 */
bool worker_preview(char **words, const struct log *log, uint64_t *count, cordon_error **error);
