#include "base/websocket.h"

#include <sys/param.h>

enum {
    RESERVED = 0x70,
    MASKED = 0x80,
    SHORT_LIMIT = 125,
    TWO_BYTES = 126,
    EIGHT_BYTES = 127,
};

static size_t head_size(const struct websocket_reader *reader)
{
    if (reader->head_length < 2 || reader->head[1] <= SHORT_LIMIT || reader->head[1] & MASKED)
        return 2;
    return reader->head[1] == TWO_BYTES ? 4 : 10;
}

static bool read_head(struct websocket_reader *reader, struct websocket_piece *piece)
{
    const unsigned char *head = reader->head;
    if (head[0] & RESERVED || head[1] & MASKED)
        return false;
    reader->payload_left = head[1] <= SHORT_LIMIT ? head[1] : 0;
    for (size_t i = 2; i < reader->head_length; i++)
        reader->payload_left = reader->payload_left << 8 | head[i];
    if (head[0] & WEBSOCKET_CONTROL)
        return head[0] & WEBSOCKET_FINAL && reader->payload_left <= WEBSOCKET_CONTROL_LIMIT;

    bool continues = (head[0] & WEBSOCKET_OPCODE) == WEBSOCKET_CONTINUATION;
    if (continues != reader->is_in_message)
        return false;
    piece->starts_message = !continues;
    reader->is_in_message = !(head[0] & WEBSOCKET_FINAL);
    return true;
}

int websocket_read(struct websocket_reader *reader, const char **bytes, const char *end, struct websocket_piece *piece)
{
    *piece = (struct websocket_piece){0};
    if (*bytes == end)
        return 0;
    while (reader->head_length < head_size(reader)) {
        if (*bytes == end)
            return 0;
        reader->head[reader->head_length++] = (unsigned char)*(*bytes)++;
        if (reader->head_length == head_size(reader) && !read_head(reader, piece))
            return -1;
    }
    piece->first = reader->head[0];
    piece->bytes = *bytes;
    piece->length = (size_t)MIN(reader->payload_left, (uint64_t)(end - *bytes));
    *bytes += piece->length;
    reader->payload_left -= piece->length;
    piece->ends_frame = reader->payload_left == 0;
    if (piece->ends_frame)
        reader->head_length = 0;
    return 1;
}

bool websocket_write(struct buffer *out, unsigned char first, const unsigned char *mask, const char *bytes,
                     size_t length)
{
    unsigned char head[10] = {first, (unsigned char)length};
    size_t size = 2;
    if (length > SHORT_LIMIT) {
        head[1] = length > UINT16_MAX ? EIGHT_BYTES : TWO_BYTES;
        size = length > UINT16_MAX ? 10 : 4;
    }
    for (size_t i = 2; i < size; i++)
        head[i] = (unsigned char)((uint64_t)length >> 8 * (size - 1 - i));
    if (mask)
        head[1] |= MASKED;
    if (!buffer_append(out, head, size) || (mask && !buffer_append(out, mask, WEBSOCKET_MASK_SIZE)) ||
        !buffer_append(out, bytes, length))
        return false;
    unsigned char *payload = (unsigned char *)out->bytes + out->length - length;
    for (size_t i = 0; mask && i < length; i++)
        payload[i] ^= mask[i % WEBSOCKET_MASK_SIZE];
    return true;
}
