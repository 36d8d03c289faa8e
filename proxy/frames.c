#include "proxy/frames.h"

#include <sys/param.h>

/* RFC 6455, section 5.2. */
enum {
    FINAL = 0x80,
    RESERVED = 0x70,
    OPCODE = 0x0f,
    CONTROL = 0x08,
    CONTINUATION = 0,
    CLOSE = 8,
    MASKED = 0x80,
    SHORT_LIMIT = 125,
    TWO_BYTES = 126,
    EIGHT_BYTES = 127,
};

/* A longer frame goes out in fragments. */
#define FRAGMENT_SIZE ((size_t)64 << 10)
#define CLEAN_LIMIT ((size_t)2 << 20)

void frames_start(struct frames *frames, const struct patterns *patterns)
{
    *frames = (struct frames){.clean = BUFFER_UP_TO(CLEAN_LIMIT)};
    scrubber_start(&frames->message, patterns);
    scrubber_start(&frames->control, patterns);
}

static size_t head_size(const struct frames *frames)
{
    if (frames->head_length < 2 || frames->head[1] <= SHORT_LIMIT || frames->head[1] & MASKED)
        return 2;
    return frames->head[1] == TWO_BYTES ? 4 : 10;
}

static bool read_head(struct frames *frames)
{
    const unsigned char *head = frames->head;
    if (head[0] & RESERVED || head[1] & MASKED)
        return false;
    frames->payload_left = head[1] <= SHORT_LIMIT ? head[1] : 0;
    for (size_t i = 2; i < frames->head_length; i++)
        frames->payload_left = frames->payload_left << 8 | head[i];
    if (head[0] & CONTROL)
        return head[0] & FINAL && frames->payload_left <= SHORT_LIMIT;

    bool continues = (head[0] & OPCODE) == CONTINUATION;
    if (continues != frames->is_in_message)
        return false;
    if (!continues)
        frames->opcode = head[0] & OPCODE;
    frames->is_in_message = !(head[0] & FINAL);
    return true;
}

static bool write_frame(struct frames *frames, unsigned char first, size_t length, struct buffer *out)
{
    unsigned char head[10] = {first, (unsigned char)length};
    size_t size = 2;
    if (length > SHORT_LIMIT) {
        head[1] = length > UINT16_MAX ? EIGHT_BYTES : TWO_BYTES;
        size = length > UINT16_MAX ? 10 : 4;
    }
    for (size_t i = 2; i < size; i++)
        head[i] = (unsigned char)((uint64_t)length >> 8 * (size - 1 - i));
    bool written = buffer_append(out, head, size) && buffer_append(out, buffer_text(&frames->clean), length);
    buffer_clear(&frames->clean);
    return written;
}

static bool take_payload(struct frames *frames, const char *bytes, size_t length, struct buffer *out)
{
    unsigned char first = frames->head[0];
    frames->payload_left -= length;
    bool ends_frame = frames->payload_left == 0;
    bool is_last = ends_frame && first & FINAL;
    if (ends_frame)
        frames->head_length = 0;
    if (!scrubber_feed(first & CONTROL ? &frames->control : &frames->message, bytes, length, is_last, &frames->clean))
        return false;

    size_t size = frames->clean.length;
    if (first & CONTROL) {
        /* If a placeholder makes a close frame too long, the frame keeps its code and loses its reason. */
        if (size > SHORT_LIMIT)
            size = (first & OPCODE) == CLOSE ? 2 : SHORT_LIMIT;
        return !is_last || write_frame(frames, first, size, out);
    }
    if (!is_last && size < (ends_frame ? 1 : FRAGMENT_SIZE))
        return true;
    first = frames->opcode | (is_last ? FINAL : 0);
    frames->opcode = CONTINUATION;
    return write_frame(frames, first, size, out);
}

bool frames_feed(struct frames *frames, const char *bytes, size_t length, struct buffer *out)
{
    for (const char *end = bytes + length; bytes < end;) {
        if (frames->head_length < head_size(frames)) {
            frames->head[frames->head_length++] = (unsigned char)*bytes++;
            if (frames->head_length < head_size(frames))
                continue;
            if (!read_head(frames))
                return false;
        }
        size_t count = (size_t)MIN(frames->payload_left, (uint64_t)(end - bytes));
        if (!take_payload(frames, bytes, count, out))
            return false;
        bytes += count;
    }
    return true;
}

void frames_free(struct frames *frames)
{
    scrubber_free(&frames->message);
    scrubber_free(&frames->control);
    buffer_free(&frames->clean);
}
