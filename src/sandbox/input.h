/* Feeds the command's stdin from the request's bytes or descriptor, without ever blocking. */
#pragma once

#include "sandbox/request.h"

#include <poll.h>

struct input {
    int pipe;   /* to the command; -1 once closed */
    int source; /* the caller's; -1 when there is no more */
    const char *pending;
    size_t pending_length;
    char *chunk;
    bool owes_end; /* a terminal cannot be closed, so the end of input is typed */
    bool is_in_line;
};

/* Takes over pipe, even when it fails. */
bool input_open(struct input *input, int pipe, const cordon_request *request, cordon_error **error);
/* The same, for a pipe that leads to a keeper, even if the command has a terminal. */
bool input_open_plain(struct input *input, int pipe, const cordon_request *request, cordon_error **error);
/* Call input_step when this is ready. */
struct pollfd input_awaited(const struct input *input);
void input_step(struct input *input);
void input_close(struct input *input);
