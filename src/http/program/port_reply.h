/* The head of a reply from a port inside a sandbox, which may be hostile. */
#pragma once

#include "http/program/request.h"

/* The heads of one reply from inside, with any interim replies and trailers. */
#define REPLY_HEAD_LIMIT ((size_t)32 << 10)

/* Starts zeroed. */
struct port_reply {
    unsigned status;
    uint64_t size; /* of the body, or SIZE_UNKNOWN */
    bool is_whole, has_coding;
    size_t length;
    struct http_pairs fields;
};

/* Takes the next line of the reply's head, with its line break. False if it is malformed, or one too many. */
bool port_reply_add(struct port_reply *reply, struct arena *arena, const char *line, size_t length);
