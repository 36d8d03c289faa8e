/*
 * Undoes gzip and deflate. libcurl's own decoding takes a truncated stream for a whole one, and fails at a second gzip
 * member. Pure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#define ZLIB_CONST
#include <zlib.h>

enum encoding {
    ENCODING_NONE,
    ENCODING_GZIP,
    ENCODING_DEFLATE,
};

struct decoder {
    enum encoding encoding;
    z_stream stream;
    bool is_started;
    bool is_unfinished; /* the input so far ends inside a stream */
};

/* Advances *bytes and *length past what it has used. *room becomes the size of the output. False if it is corrupt. */
bool decoder_run(struct decoder *decoder, const char **bytes, size_t *length, char *out, size_t *room);
void decoder_free(struct decoder *decoder);
