#include "mcp/stream.h"

#include "base/clock.h"
#include "base/sigpipe.h"
#include "base/text.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#define READ_SIZE 65536
/* While this much output waits for a slow reader, no more is produced. */
#define BACKLOG_LIMIT ((size_t)16 << 20)
#define PROGRESS_INTERVAL SECOND
/* How long calls may go on after the end of input. Clients commonly send a signal after two seconds. */
#define PARTING_TIME SECOND

struct worker {
    struct mcp_call *call; /* NULL: idle */
    pthread_t thread;
    atomic_bool is_done;
    int wake_fd;
};

struct stream {
    struct mcp_server *server;
    int input, output, stop_fd, wake_fd;
    struct worker workers[MCP_WORKER_LIMIT];
    size_t sent; /* of the server's output */
    int64_t next_progress, parting;
    bool is_over;
};

static void *work(void *context)
{
    struct worker *worker = context;
    worker->call->tool->run(worker->call->tool->context, worker->call);
    worker->is_done = true;
    eventfd_write(worker->wake_fd, 1);
    return NULL;
}

static void start_worker(struct stream *stream, struct worker *worker)
{
    while ((worker->call = mcp_server_next_call(stream->server))) {
        worker->is_done = false;
        worker->wake_fd = stream->wake_fd;
        int failure = pthread_create(&worker->thread, NULL, work, worker);
        if (!failure)
            return;
        mcp_call_fail(worker->call, "cannot start a thread: %s", text_of_errno(failure));
        mcp_server_finish(stream->server, worker->call);
    }
}

static void join_worker(struct stream *stream, struct worker *worker)
{
    pthread_join(worker->thread, NULL);
    mcp_server_finish(stream->server, take(worker->call));
}

static bool has_room(const struct stream *stream)
{
    return stream->server->output.length < BACKLOG_LIMIT;
}

static void tend_calls(struct stream *stream)
{
    for (size_t i = 0; i < MCP_WORKER_LIMIT && has_room(stream); i++) {
        struct worker *worker = &stream->workers[i];
        if (worker->call && worker->is_done)
            join_worker(stream, worker);
        if (!worker->call)
            start_worker(stream, worker);
    }
    if (stream->server->call_count == 0) {
        stream->next_progress = NO_DEADLINE;
    } else if (stream->next_progress == NO_DEADLINE) {
        stream->next_progress = deadline_in(PROGRESS_INTERVAL);
    } else if (clock_now() >= stream->next_progress) {
        if (has_room(stream))
            mcp_server_report_progress(stream->server);
        stream->next_progress = deadline_in(PROGRESS_INTERVAL);
    }
}

static bool receive(struct stream *stream, cordon_error **error)
{
    char bytes[READ_SIZE];
    ssize_t count = read(stream->input, bytes, sizeof bytes);
    if (count > 0) {
        mcp_server_feed(stream->server, bytes, (size_t)count);
    } else if (count == 0 || errno == ECONNRESET) {
        mcp_server_feed(stream->server, "\n", 1);
        stream->input = -1;
        stream->parting = deadline_in(PARTING_TIME);
    } else if (errno != EINTR && errno != EAGAIN) {
        return fail_errno(error, "cannot read from the MCP client");
    }
    return true;
}

/* The descriptor may be shared, so it stays blocking; after POLLOUT, it takes PIPE_BUF bytes without a wait. */
static bool transmit(struct stream *stream, cordon_error **error)
{
    struct buffer *output = &stream->server->output;
    size_t left = output->length - stream->sent;
    ssize_t count = write(stream->output, output->bytes + stream->sent, left < PIPE_BUF ? left : PIPE_BUF);
    if (count < 0) {
        stream->is_over = errno == EPIPE || errno == ECONNRESET;
        return stream->is_over || errno == EINTR || errno == EAGAIN ||
               fail_errno(error, "cannot write to the MCP client");
    }
    stream->sent += (size_t)count;
    if (stream->sent >= output->length / 2) {
        buffer_consume(output, stream->sent);
        stream->sent = 0;
    }
    return true;
}

static bool take_turn(struct stream *stream, cordon_error **error)
{
    tend_calls(stream);
    if (stream->server->output.failed)
        return fail(error, ERROR_NO_MEMORY, "there is no room for an answer to the MCP client");
    bool has_output = stream->server->output.length > 0;
    bool is_idle = !has_output && stream->server->call_count == 0;
    stream->is_over = stream->input < 0 && (is_idle || clock_now() >= stream->parting);
    if (stream->is_over)
        return true;

    struct pollfd stop_wake_in_out[] = {{.fd = stream->stop_fd, .events = POLLIN},
                                        {.fd = stream->wake_fd, .events = POLLIN},
                                        {.fd = has_room(stream) ? stream->input : -1, .events = POLLIN},
                                        {.fd = has_output ? stream->output : -1, .events = POLLOUT}};
    int timeout = deadline_timeout(earlier(stream->next_progress, stream->parting));
    if (poll(stop_wake_in_out, COUNT_OF(stop_wake_in_out), timeout) < 0)
        return errno == EINTR || fail_errno(error, "cannot wait for the MCP client");
    stream->is_over = stop_wake_in_out[0].revents != 0;
    if (stream->is_over)
        return true;
    eventfd_t ignored;
    if (stop_wake_in_out[1].revents)
        eventfd_read(stream->wake_fd, &ignored);
    return (!stop_wake_in_out[3].revents || transmit(stream, error)) &&
           (!stop_wake_in_out[2].revents || receive(stream, error));
}

bool mcp_serve_stream(struct mcp_server *server, int input, int output, int stop_fd, cordon_error **error)
{
    auto_close int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return fail_errno(error, "cannot make an eventfd");
    struct stream stream = {.server = server,
                            .input = input,
                            .output = output,
                            .stop_fd = stop_fd,
                            .wake_fd = wake_fd,
                            .next_progress = NO_DEADLINE,
                            .parting = NO_DEADLINE};
    /* A client that has gone must not kill the host program. */
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();

    bool is_well = true;
    while (is_well && !stream.is_over)
        is_well = take_turn(&stream, error);

    for (size_t i = 0; i < server->call_count; i++)
        mcp_call_cancel(server->calls[i]);
    for (size_t i = 0; i < MCP_WORKER_LIMIT; i++)
        if (stream.workers[i].call)
            join_worker(&stream, &stream.workers[i]);
    return is_well;
}
