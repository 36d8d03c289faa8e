/*
 * JSON that is checked but never built. The parent only passes values on, and a tree of them would let a worker use up
 * hundreds of the parent's bytes with each of its own, and would round large numbers.
 */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

#define SPAN_DEPTH_LIMIT 200

/* One well-formed value. bytes is NULL where there is none, which every function accepts. */
struct span {
    const char *bytes;
    size_t length;
};

/* None unless the bytes are exactly one value of RFC 8259, in UTF-8 and at most depth_limit deep. */
struct span span_check(const char *bytes, size_t length, unsigned depth_limit);
/* Finds the members of these names, as spelt without escapes. False if it is no object, or has one of them twice. */
bool span_members(struct span object, const char *const *names, struct span *members, size_t count);
bool span_is(struct span value, const char *json);
/* Appends a string's text. False if it is no string, or does not fit. */
bool span_text(struct span value, struct buffer *text);
/* A whole number of at most 18 digits. */
bool span_number(struct span value, uint64_t *number);
/* Appends a value on one line, with no spaces between its parts. */
void span_compact(struct span value, struct buffer *out);
/* Appends text as a JSON string. */
void span_quote(struct buffer *out, const char *text);
