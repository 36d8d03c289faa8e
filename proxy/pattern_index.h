/* Finds which pattern is spelled at a place in a text, without trying each in turn. Pure. */
#pragma once

#include "base/arena.h"
#include "proxy/spelling.h"

struct pattern {
    const char *secret;
    const char *replacement;
};

struct patterns LIST_OF(struct pattern);

struct match {
    const char *at;
    size_t length; /* or MISMATCH, or UNDECIDED */
    size_t place;  /* the pattern's, in its list */
};

/* NULL if memory runs out. The secrets are not copied. Release it with free. */
struct pattern_index *pattern_index_new(const struct patterns *patterns);

/*
 * The first match that starts before `stop`; failing that, MISMATCH at `stop`. At one place the longest wins, and then
 * the first in the list. Unless is_last, one that is UNDECIDED counts as the longest.
 */
struct match pattern_index_find(const struct pattern_index *index, const char *at, const char *stop, const char *end,
                                bool is_last);
