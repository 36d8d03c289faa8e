#include "sandbox/output_ring.h"

#include <string.h>
#include <sys/param.h>

static void mark(struct output_ring *ring, size_t at, size_t end, bool is_stderr)
{
    while (at < end) {
        size_t whole = at % 8 ? 0 : (end - at) / 8;
        uint8_t *byte = &ring->is_stderr[at / 8];
        if (whole)
            memset(byte, is_stderr ? 0xff : 0, whole);
        else
            *byte = (uint8_t)((*byte & ~(1U << at % 8)) | (unsigned)is_stderr << at % 8);
        at += whole ? 8 * whole : 1;
    }
}

void output_ring_add(struct output_ring *ring, struct output_piece piece)
{
    while (piece.length > 0) {
        size_t at = ring->end % OUTPUT_RING_SIZE;
        size_t count = MIN(piece.length, OUTPUT_RING_SIZE - at);
        memcpy(ring->bytes + at, piece.bytes, count);
        mark(ring, at, at + count, piece.stream == CORDON_STDERR);
        ring->end += count;
        piece.bytes += count;
        piece.length -= count;
    }
}

uint64_t output_ring_start(const struct output_ring *ring)
{
    return ring->end > OUTPUT_RING_SIZE ? ring->end - OUTPUT_RING_SIZE : 0;
}

static cordon_stream stream_at(const struct output_ring *ring, size_t at)
{
    return ring->is_stderr[at / 8] >> at % 8 & 1 ? CORDON_STDERR : CORDON_STDOUT;
}

struct output_piece output_ring_piece(const struct output_ring *ring, uint64_t position, uint64_t end)
{
    size_t at = position % OUTPUT_RING_SIZE;
    size_t most = (size_t)MIN(end - position, OUTPUT_RING_SIZE - at);
    struct output_piece piece = {stream_at(ring, at), ring->bytes + at, 0};
    while (piece.length < most && stream_at(ring, at + piece.length) == piece.stream)
        piece.length++;
    return piece;
}
