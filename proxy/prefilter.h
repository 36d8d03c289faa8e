/* Skips text in which no pattern can start, in any spelling, by looking at a small part of it. Pure. */
#pragma once

#include "proxy/pattern_index.h"

/* NULL if memory runs out. Release it with free. */
struct prefilter *prefilter_new(const struct patterns *patterns);

/* No match, whole or UNDECIDED, starts from `at` up to the result. One may start from there up to *stop. */
const char *prefilter_skip(const struct prefilter *filter, const char *at, const char *end, const char **stop);
