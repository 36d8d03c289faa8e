/* Puts a placeholder wherever a reply holds a secret, in any of the forms in which a server may echo it. Pure. */
#pragma once

#include "base/base64.h"
#include "base/buffer.h"
#include "proxy/prefilter.h"

struct scrubber {
    const struct patterns *patterns;
    struct buffer held; /* the end of the input so far, which may prove to be the start of a secret */
    struct pattern_index *index;
    struct prefilter *prefilter;
    size_t learned; /* how many patterns those two cover; more may be added at any time */
};

/* NULL unless the text is base64 of text with no NUL. */
const char *base64_decode_exact(struct arena *arena, const char *text);

/* Adds the value, and what base64 makes of it at each alignment. */
void patterns_add_secret(struct arena *arena, struct patterns *patterns, const char *value, const char *placeholder);

/* Each pattern is found as it is, percent-encoded or escaped as in JSON. At one place, the longest match wins. */
void scrubber_start(struct scrubber *scrubber, const struct patterns *patterns);
/* Appends to out all that is known to be clean. After is_last, the scrubber is ready for another text. */
bool scrubber_feed(struct scrubber *scrubber, const char *bytes, size_t length, bool is_last, struct buffer *out);
void scrubber_free(struct scrubber *scrubber);
