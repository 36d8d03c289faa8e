#include "sandbox/output.h"

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define CHUNK_SIZE ((size_t)64 << 10)
/* Hints read this much of a stream that is passed on. Past it, stdout may be spliced unseen. */
#define STREAMED_KEPT ((size_t)16 << 10)
/* Large pipes are faster, but a user may hold only so many; so a stream earns one by passing this much. */
#define WIDE_PIPE (1 << 20)

static bool choose_destination(struct output *output)
{
    struct stat status;
    if (fstat(output->fd, &status) != 0)
        return false;
    output->destination = S_ISSOCK(status.st_mode) ? TO_SOCKET : TO_OTHER;
    if (S_ISFIFO(status.st_mode))
        output->destination = TO_PIPE;

    char path[32];
    if (S_ISCHR(status.st_mode) && isatty(output->fd) && text_format(path, sizeof path, "/proc/self/fd/%d", output->fd))
        output->reopened = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (output->reopened >= 0)
        output->fd = output->reopened;
    return true;
}

bool output_open(struct output *output, cordon_stream stream, int pipe, const cordon_request *request, size_t limit,
                 cordon_error **error)
{
    int fd = request->output_fds[stream == CORDON_STDERR];
    if (fd >= 0)
        limit = STREAMED_KEPT;
    *output = (struct output){
        .stream = stream, .request = request, .pipe = pipe, .fd = fd, .reopened = -1, .capture = capture_new(limit)};
    output->chunk = malloc(CHUNK_SIZE);
    if (!output->chunk)
        return fail_no_memory(error);
    if (!fd_set_nonblocking(pipe) || (fd >= 0 && !choose_destination(output)))
        return fail_errno(error, "cannot set up %s", stream == CORDON_STDOUT ? "stdout" : "stderr");
    return true;
}

struct pollfd output_awaited(const struct output *output)
{
    if (output->pipe >= 0 && output->is_stalled)
        return (struct pollfd){.fd = output->fd, .events = POLLOUT};
    return (struct pollfd){.fd = output->pipe, .events = POLLIN};
}

static void count(struct output *output, size_t length)
{
    output->total += length;
    if (output->total < WIDE_PIPE || output->is_widened)
        return;
    output->is_widened = true;
    fcntl(output->pipe, F_SETPIPE_SZ, WIDE_PIPE);
}

/* Closing the pipe passes the failure on: the command's next write raises SIGPIPE, as it would outside. */
static void handle_write_failure(struct output *output)
{
    output->is_stalled = errno == EAGAIN || errno == EINTR;
    if (output->is_stalled)
        return;
    if (errno != EPIPE && errno != ECONNRESET)
        output->write_errno = errno;
    close_fd(&output->pipe);
}

static bool splice_chunk(struct output *output)
{
    ssize_t moved = splice(output->pipe, NULL, output->fd, NULL, WIDE_PIPE, SPLICE_F_NONBLOCK);
    output->is_stalled = false;
    if (moved > 0)
        count(output, (size_t)moved);
    output->has_ended = moved == 0;
    if (moved == 0)
        close_fd(&output->pipe);
    if (moved >= 0)
        return moved > 0;

    /* EAGAIN does not say which of the two pipes it means. */
    int cause = errno;
    int waiting = 0;
    if (cause == EAGAIN && ioctl(output->pipe, FIONREAD, &waiting) == 0 && waiting == 0)
        return false;
    errno = cause;
    handle_write_failure(output);
    return output->pipe >= 0;
}

static bool read_chunk(struct output *output)
{
    ssize_t length = read(output->pipe, output->chunk, CHUNK_SIZE);
    output->has_ended = length == 0;
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        close_fd(&output->pipe);
    if (length <= 0)
        return false;

    count(output, (size_t)length);
    capture_add(&output->capture, output->chunk, (size_t)length);
    output->chunk_start = 0;
    output->chunk_end = output->destination == TO_CAPTURE ? 0 : (size_t)length;
    const cordon_request *request = output->request;
    if (request->on_output &&
        !request->on_output(request->output_context, output->stream, output->chunk, (size_t)length))
        close_fd(&output->pipe);
    return output->pipe >= 0;
}

static ssize_t write_some(const struct output *output, const char *bytes, size_t length)
{
    if (output->destination == TO_SOCKET)
        return send(output->fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (output->destination != TO_PIPE)
        return write(output->fd, bytes, length);
    /* A pipe that polls as writable takes PIPE_BUF bytes without blocking. */
    if (poll(&(struct pollfd){.fd = output->fd, .events = POLLOUT}, 1, 0) == 1)
        return write(output->fd, bytes, length < PIPE_BUF ? length : PIPE_BUF);
    errno = EAGAIN;
    return -1;
}

bool output_step(struct output *output)
{
    if (output->pipe < 0)
        return false;
    if (output->destination == TO_PIPE && output->stream == CORDON_STDOUT && !output->request->on_output &&
        !output->request->has_terminal && output->total >= STREAMED_KEPT && output->chunk_start == output->chunk_end)
        return splice_chunk(output);
    if (output->chunk_start == output->chunk_end && !read_chunk(output))
        return false;

    output->is_stalled = false;
    while (output->chunk_start < output->chunk_end) {
        const char *bytes = output->chunk + output->chunk_start;
        ssize_t written = write_some(output, bytes, output->chunk_end - output->chunk_start);
        if (written < 0) {
            handle_write_failure(output);
            break;
        }
        output->chunk_start += (size_t)written;
    }
    return output->pipe >= 0;
}

void output_close(struct output *output)
{
    close_fd(&output->pipe);
    close_fd(&output->reopened);
    free(take(output->chunk));
    capture_free(&output->capture);
}
