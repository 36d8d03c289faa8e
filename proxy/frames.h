/* Scrubs the WebSocket frames that a server sends. Lengths change, so each is framed anew. Pure. */
#pragma once

#include "base/websocket.h"
#include "proxy/scrub.h"

struct frames {
    struct scrubber message, control; /* a control frame may come between the fragments of a message */
    struct websocket_reader reader;
    unsigned char opcode; /* for the next fragment that goes out */
    struct buffer clean;  /* of the frame that is being read */
};

void frames_start(struct frames *frames, const struct patterns *patterns);
/* Appends whole frames to out. False if a frame is malformed, masked or uses an extension, and so cannot be read. */
bool frames_feed(struct frames *frames, const char *bytes, size_t length, struct buffer *out);
void frames_free(struct frames *frames);
