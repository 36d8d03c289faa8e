/*
 * Frames on a Unix stream socket. A frame is a header of 12 bytes (payload length: 4, type: 2, number of
 * descriptors: 2, command id: 4, all big-endian) and a payload of numbers and byte strings, in an order that the
 * type fixes. Descriptors travel with the header.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#define FRAME_LIMIT ((size_t)16 << 20)
#define FRAME_FD_LIMIT 8

struct frame {
    uint16_t type;
    uint32_t id;
    struct buffer payload;
    size_t position; /* of the next value to read */
    bool malformed;
    int fds[FRAME_FD_LIMIT];
    size_t fd_count;
    bool has_lost_fds;
    bool owns_fds; /* those of a received frame are closed with it, unless taken */
};

struct frame frame_new(uint16_t type, uint32_t id);
void frame_free(struct frame *frame);

#define auto_frame __attribute__((cleanup(frame_free)))

/* A failure to add shows when the frame is sent. The descriptor stays the caller's. */
void frame_add_number(struct frame *frame, uint64_t number);
void frame_add_bytes(struct frame *frame, const void *bytes, size_t length);
void frame_add_text(struct frame *frame, const char *text);
void frame_add_strings(struct frame *frame, const struct strings *list);
void frame_add_fd(struct frame *frame, int fd);

/* On a malformed frame these give 0, "" or -1, and frame_is_whole says so. Text lasts as long as the frame. */
uint64_t frame_number(struct frame *frame);
const char *frame_bytes(struct frame *frame, size_t *length);
const char *frame_text(struct frame *frame);
void frame_strings(struct frame *frame, struct arena *arena, struct strings *list);
/* kind is S_IFIFO, S_IFSOCK or the like; a descriptor of another kind makes the frame malformed. */
int frame_take_fd(struct frame *frame, size_t index, unsigned kind);
/* Whether every value was there, and nothing else. */
bool frame_is_whole(const struct frame *frame);

/* These set errno: EPIPE when the peer has gone, ETIMEDOUT, EPROTO, EMFILE, or EMSGSIZE past the limit. */
bool frame_send(int socket, const struct frame *frame, int64_t deadline);
/* frame is zeroed, or one to free first. */
bool frame_receive(int socket, struct frame *frame, size_t limit, int64_t deadline);
