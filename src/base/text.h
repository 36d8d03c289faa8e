/* Small operations on text that may have come from anyone. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* What follows the prefix, or NULL if text does not start with it. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* snprintf that says whether everything fitted. */
bool text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);
/* The length of the well-formed UTF-8 character at the start of bytes, or 0 if there is none. */
size_t text_character_length(const char *bytes, size_t length);
/* Copies what fits, with control characters and stray bytes as \xNN, so that it cannot steer a terminal. */
void text_printable(char *out, size_t size, const char *text);
/* Edit distance, for "did you mean". Text past 64 bytes is ignored. */
size_t text_distance(const char *a, const char *b);
/* Like strerror, but safe from many threads. */
const char *text_of_errno(int number);
#define TEXT_TIME_SIZE 32
/* The time in UTC, as RFC 3339 writes it. Returns out. */
const char *text_time_now(char out[TEXT_TIME_SIZE], bool with_milliseconds);
/* Fills out with size - 1 hex digits from the kernel's generator, at most 256. */
bool text_random(char *out, size_t size);
