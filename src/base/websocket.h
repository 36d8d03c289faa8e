/* The heads of WebSocket frames (RFC 6455, section 5.2). Pure. libcurl has WebSocket only from 8.11. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

/* Of a frame's first byte. */
enum {
    WEBSOCKET_FINAL = 0x80,
    WEBSOCKET_OPCODE = 0x0f,
    WEBSOCKET_CONTROL = 0x08,
    WEBSOCKET_CONTINUATION = 0,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

#define WEBSOCKET_CONTROL_LIMIT 125
#define WEBSOCKET_MASK_SIZE 4

/* Reads what a server sends. It starts zeroed. */
struct websocket_reader {
    unsigned char head[10];
    size_t head_length;
    uint64_t payload_left;
    bool is_in_message;
};

/* A part of one frame's payload, which may be empty. */
struct websocket_piece {
    unsigned char first; /* the frame's first byte */
    bool starts_message, ends_frame;
    const char *bytes;
    size_t length;
};

/*
 * Takes the next piece from *bytes, which it advances. Returns 1 with a piece, 0 at end, or -1 if a frame is
 * malformed, masked or uses an extension.
 */
int websocket_read(struct websocket_reader *reader, const char **bytes, const char *end, struct websocket_piece *piece);
/* Appends a whole frame. A client gives a mask, and a server NULL. */
bool websocket_write(struct buffer *out, unsigned char first, const unsigned char *mask, const char *bytes,
                     size_t length);
