/*
 * Carries one output stream from the command to a capture, a callback or a descriptor. A slow reader slows the
 * command but never blocks the manager, and the caller's descriptor keeps its flags.
 */
#pragma once

#include "report/capture.h"
#include "sandbox/request.h"

#include <poll.h>

enum destination {
    TO_CAPTURE,
    TO_PIPE,
    TO_SOCKET,
    TO_OTHER,
};

struct output {
    cordon_stream stream;
    const cordon_request *request;
    int pipe; /* from the command; -1 once it has ended or the reader has gone */
    enum destination destination;
    int fd;
    int reopened; /* a non-blocking twin of a terminal, or -1 */
    bool is_stalled;
    bool has_ended;  /* no writer is left */
    int write_errno; /* other than a reader that went away */
    char *chunk;
    size_t chunk_start, chunk_end;
    bool is_widened;
    uint64_t total;
    /* Of streamed output, only a little of stderr is kept: enough to explain a failure. */
    struct capture capture;
};

#define NO_OUTPUT ((struct output){.pipe = -1, .reopened = -1})

/* Takes over pipe, even when it fails. */
bool output_open(struct output *output, cordon_stream stream, int pipe, const cordon_request *request, size_t limit,
                 cordon_error **error);
/* Call output_step when this is ready. */
struct pollfd output_awaited(const struct output *output);
/* Moves one chunk. False if the pipe is empty or closed. */
bool output_step(struct output *output);
void output_close(struct output *output);
