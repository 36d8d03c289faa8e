/* The latest output of a detached command, with both streams in the order in which they arrived. */
#pragma once

#include "cordon.h"

#define OUTPUT_RING_SIZE ((size_t)1 << 20)

/* Positions count all the bytes that the command has written. */
struct output_ring {
    uint64_t end;
    char bytes[OUTPUT_RING_SIZE];
    uint8_t is_stderr[OUTPUT_RING_SIZE / 8];
};

struct output_piece {
    cordon_stream stream;
    const char *bytes;
    size_t length;
};

void output_ring_add(struct output_ring *ring, struct output_piece piece);
/* The position of the oldest byte that is kept. */
uint64_t output_ring_start(const struct output_ring *ring);
/* Bytes of one stream, from a position that is kept up to end at most. */
struct output_piece output_ring_piece(const struct output_ring *ring, uint64_t position, uint64_t end);
