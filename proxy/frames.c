#include "proxy/frames.h"

/* A longer frame goes out in fragments. */
#define FRAGMENT_SIZE ((size_t)64 << 10)
#define CLEAN_LIMIT ((size_t)2 << 20)

void frames_start(struct frames *frames, const struct patterns *patterns)
{
    *frames = (struct frames){.clean = BUFFER_UP_TO(CLEAN_LIMIT)};
    scrubber_start(&frames->message, patterns);
    scrubber_start(&frames->control, patterns);
}

static bool write_frame(struct frames *frames, unsigned char first, size_t length, struct buffer *out)
{
    bool written = websocket_write(out, first, NULL, buffer_text(&frames->clean), length);
    buffer_clear(&frames->clean);
    return written;
}

static bool take_piece(struct frames *frames, const struct websocket_piece *piece, struct buffer *out)
{
    unsigned char first = piece->first;
    bool is_last = piece->ends_frame && first & WEBSOCKET_FINAL;
    if (piece->starts_message)
        frames->opcode = first & WEBSOCKET_OPCODE;
    struct scrubber *scrubber = first & WEBSOCKET_CONTROL ? &frames->control : &frames->message;
    if (!scrubber_feed(scrubber, piece->bytes, piece->length, is_last, &frames->clean))
        return false;

    size_t size = frames->clean.length;
    if (first & WEBSOCKET_CONTROL) {
        /* If a placeholder makes a close frame too long, the frame keeps its code and loses its reason. */
        if (size > WEBSOCKET_CONTROL_LIMIT)
            size = (first & WEBSOCKET_OPCODE) == WEBSOCKET_CLOSE ? 2 : WEBSOCKET_CONTROL_LIMIT;
        return !is_last || write_frame(frames, first, size, out);
    }
    if (!is_last && size < (piece->ends_frame ? 1 : FRAGMENT_SIZE))
        return true;
    first = frames->opcode | (is_last ? WEBSOCKET_FINAL : 0);
    frames->opcode = WEBSOCKET_CONTINUATION;
    return write_frame(frames, first, size, out);
}

bool frames_feed(struct frames *frames, const char *bytes, size_t length, struct buffer *out)
{
    const char *end = bytes + length;
    struct websocket_piece piece;
    int outcome;
    while ((outcome = websocket_read(&frames->reader, &bytes, end, &piece)) > 0)
        if (!take_piece(frames, &piece, out))
            return false;
    return outcome == 0;
}

void frames_free(struct frames *frames)
{
    scrubber_free(&frames->message);
    scrubber_free(&frames->control);
    buffer_free(&frames->clean);
}
