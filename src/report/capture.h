/* Keeps the start and the end of a stream, where builds put their errors, in bounded memory. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

/* What "no limit" means for one stream. */
#define CAPTURE_LIMIT ((size_t)256 << 20)

struct capture {
    struct buffer head; /* the first limit bytes */
    struct buffer tail; /* the latest of those that followed */
    uint64_t total;
};

struct capture capture_new(size_t limit);
void capture_add(struct capture *capture, const char *bytes, size_t length);
bool capture_is_truncated(const struct capture *capture);
/* capture may be NULL. */
bool capture_mentions(const struct capture *capture, const char *words);
/* Appends at most limit bytes, marker included, cut between characters. */
bool capture_render(const struct capture *capture, struct buffer *out);
void capture_free(struct capture *capture);
