#include "sandbox/input.h"

#include "base/fd.h"

#define CHUNK_SIZE ((size_t)64 << 10)

/* Reading the terminal from the background would stop the caller. */
static bool is_in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

static void close_if_spent(struct input *input)
{
    if (input->source >= 0 || input->pending_length > 0)
        return;
    if (!input->owes_end) {
        close_fd(&input->pipe);
        return;
    }
    /* Within a line, the first Ctrl-D only hands over what has been typed. */
    input->owes_end = false;
    input->pending = "\004\004";
    input->pending_length = input->is_in_line ? 2 : 1;
}

static bool begin(struct input *input, int pipe, const cordon_request *request, bool is_terminal, cordon_error **error)
{
    *input = (struct input){.pipe = pipe, .pending = request->stdin_bytes, .pending_length = request->stdin_length};
    input->owes_end = is_terminal;
    input->source = request->stdin_fd < 0 || is_in_background(request->stdin_fd) ? -1 : request->stdin_fd;
    close_if_spent(input);
    if (input->source >= 0 && !(input->chunk = malloc(CHUNK_SIZE)))
        return fail_no_memory(error);
    return input->pipe < 0 || fd_set_nonblocking(input->pipe) || fail_errno(error, "cannot set up stdin");
}

bool input_open(struct input *input, int pipe, const cordon_request *request, cordon_error **error)
{
    return begin(input, pipe, request, request->has_terminal, error);
}

bool input_open_plain(struct input *input, int pipe, const cordon_request *request, cordon_error **error)
{
    return begin(input, pipe, request, false, error);
}

struct pollfd input_awaited(const struct input *input)
{
    if (input->pipe < 0 || input->pending_length > 0)
        return (struct pollfd){.fd = input->pipe, .events = POLLOUT};
    return (struct pollfd){.fd = input->source, .events = POLLIN};
}

static bool is_passing(void)
{
    return errno == EINTR || errno == EAGAIN;
}

void input_step(struct input *input)
{
    if (input->pending_length == 0) {
        ssize_t count = read(input->source, input->chunk, CHUNK_SIZE);
        if (count == 0 || (count < 0 && !is_passing()))
            input->source = -1;
        input->pending = input->chunk;
        input->pending_length = count > 0 ? (size_t)count : 0;
    }
    ssize_t written = input->pending_length ? write(input->pipe, input->pending, input->pending_length) : 0;
    if (written < 0 && !is_passing())
        close_fd(&input->pipe);
    if (written > 0) {
        input->is_in_line = input->pending[written - 1] != '\n';
        input->pending += written;
        input->pending_length -= (size_t)written;
    }
    close_if_spent(input);
}

void input_close(struct input *input)
{
    close_fd(&input->pipe);
    free(take(input->chunk));
}
