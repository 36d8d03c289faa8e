/* The ways in which a reply may spell a secret. Pure. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum spelling {
    SPELLING_PLAIN,
    SPELLING_URL,
    SPELLING_JSON,
    SPELLING_COUNT
};

#define MISMATCH 0
#define UNDECIDED SIZE_MAX /* the text ends, and matches so far */

/* How much of the text at `at` spells the secret, or one of the two values above. */
size_t spelling_match(enum spelling spelling, const char *at, const char *end, const char *secret);

/* A secret's next byte must lie from low to high. If the text spells exactly one byte, length says in how many. */
struct reading {
    unsigned low, high;
    size_t length;
};

/* Reads the character or escape at `at`, which is before the end. It rules out nothing that spelling_match takes. */
struct reading spelling_read(enum spelling spelling, const char *at, const char *end);
