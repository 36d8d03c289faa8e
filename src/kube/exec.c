/* libcurl makes the connection, with its TLS and its proxy. This file does the upgrade, and moves the frames. */
#include "kube/exec.h"

#include "base/base64.h"
#include "base/fd.h"
#include "base/http.h"
#include "base/sigpipe.h"
#include "base/text.h"
#include "engine/url.h"
#include "kube/channels.h"
#include "kube/connection.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/random.h>

#define PROTOCOL "v4.channel.k8s.io"
#define CHUNK ((size_t)64 << 10)
#define CHUNK_BATCH 32
#define HEAD_LIMIT ((size_t)64 << 10)
#define OUT_LIMIT ((size_t)2 << 20)
#define KEY_SIZE 16
#define CHANNEL_STDIN 0

struct kube_stream {
    struct kube_connection connection;
    struct kube_channels channels;
    struct buffer out; /* refilled only when empty, since TLS must be offered the same bytes again */
    size_t out_position;
    size_t framed; /* bytes of the carrier's that have been framed, and not yet reported as taken */
};

/* Returns 1 once all is sent, 0 if the socket is full, or -1. */
static int flush(struct kube_stream *stream)
{
    while (stream->out_position < stream->out.length) {
        size_t count = 0;
        CURLcode result =
            stream->connection.curl->easy_send(stream->connection.handle, stream->out.bytes + stream->out_position,
                                               stream->out.length - stream->out_position, &count);
        if (result != CURLE_OK)
            return result == CURLE_AGAIN ? 0 : -1;
        stream->out_position += count;
    }
    buffer_clear(&stream->out);
    stream->out_position = 0;
    return 1;
}

static bool add_frame(struct kube_stream *stream, unsigned char opcode, const char *bytes, size_t length)
{
    unsigned char mask[WEBSOCKET_MASK_SIZE];
    return getrandom(mask, sizeof mask, 0) == sizeof mask &&
           websocket_write(&stream->out, WEBSOCKET_FINAL | opcode, mask, bytes, length);
}

/* A failure to send shows at the next read or write. */
static void answer_ping(struct kube_stream *stream)
{
    struct kube_channels *channels = &stream->channels;
    if (flush(stream) > 0 && channels->owes_pong) {
        channels->owes_pong = false;
        if (add_frame(stream, WEBSOCKET_PONG, channels->ping, channels->ping_length))
            flush(stream);
    }
}

/* TLS may hold bytes that poll cannot see, so only CURLE_AGAIN says that there are none. */
static int receive(void *context, struct buffer *arrived)
{
    struct kube_exec *exec = context;
    struct kube_stream *stream = exec->stream;
    for (int i = 0; i < CHUNK_BATCH; i++) {
        char bytes[CHUNK / 2];
        size_t count = 0;
        CURLcode result = stream->connection.curl->easy_recv(stream->connection.handle, bytes, sizeof bytes, &count);
        if (result != CURLE_OK || count == 0)
            return result == CURLE_AGAIN ? 0 : -1;
        if (!kube_channels_feed(&stream->channels, bytes, count, arrived, exec))
            return -1;
        if (stream->channels.owes_pong)
            answer_ping(stream);
    }
    return 1;
}

/* Bytes count as taken only once their whole frame is sent, so that the bridge goes on polling until then. */
static ssize_t transmit(void *context, const char *bytes, size_t length)
{
    struct kube_stream *stream = ((struct kube_exec *)context)->stream;
    int outcome = flush(stream);
    if (outcome > 0 && !stream->framed) {
        char message[CHUNK];
        message[0] = CHANNEL_STDIN;
        stream->framed = MIN(length, sizeof message - 1);
        memcpy(message + 1, bytes, stream->framed);
        outcome = add_frame(stream, WEBSOCKET_BINARY, message, stream->framed + 1) ? flush(stream) : -1;
    }
    if (outcome <= 0)
        return outcome;
    size_t taken = MIN(stream->framed, length);
    stream->framed -= taken;
    return (ssize_t)taken;
}

static bool await(struct kube_exec *exec, short events, int cancel_fd, int64_t deadline)
{
    if (fd_wait(exec->carrier.in, events, cancel_fd, deadline))
        return true;
    exec->stream->connection.result = errno == ECANCELED ? CURLE_ABORTED_BY_CALLBACK : CURLE_OPERATION_TIMEDOUT;
    return false;
}

static bool send_upgrade(struct kube_exec *exec, int cancel_fd, int64_t deadline)
{
    struct kube_stream *stream = exec->stream;
    char key[KEY_SIZE];
    if (getrandom(key, sizeof key, 0) != sizeof key)
        return false;
    buffer_format(&stream->out,
                  "GET %s HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                  "Sec-WebSocket-Protocol: " PROTOCOL "\r\nSec-WebSocket-Key: %s\r\n",
                  stream->connection.target, base64_encode_bytes(&stream->connection.arena, key, sizeof key));
    for (const struct curl_slist *header = stream->connection.headers; header; header = header->next)
        buffer_format(&stream->out, "%s\r\n", header->data);
    int outcome = buffer_append_text(&stream->out, "\r\n") ? 0 : -1;
    while (outcome == 0 && await(exec, POLLOUT, cancel_fd, deadline))
        outcome = flush(stream);
    return outcome > 0;
}

/* The reply is read a byte at a time, so that nothing of the stream is taken with it. */
static bool read_byte(struct kube_exec *exec, struct buffer *into, int cancel_fd, int64_t deadline)
{
    const struct kube_connection *connection = &exec->stream->connection;
    char byte;
    size_t count = 0;
    while (connection->curl->easy_recv(connection->handle, &byte, 1, &count) == CURLE_AGAIN)
        if (!await(exec, POLLIN, cancel_fd, deadline))
            return false;
    return count == 1 && buffer_append(into, &byte, 1);
}

static bool read_reply(struct kube_exec *exec, struct kube_call *call, int cancel_fd, int64_t deadline,
                       long *retry_after)
{
    auto_buffer struct buffer head = BUFFER_UP_TO(HEAD_LIMIT);
    char wait[16] = "";
    char size[16] = "";
    for (size_t line = 0; !http_head_ends(buffer_text(&head), head.length);) {
        if (!read_byte(exec, &head, cancel_fd, deadline))
            return false;
        if (head.bytes[head.length - 1] != '\n')
            continue;
        http_field_copy(head.bytes + line, head.length - line, "Retry-After", wait, sizeof wait);
        http_field_copy(head.bytes + line, head.length - line, "Content-Length", size, sizeof size);
        line = head.length;
    }
    exec->status = call->status = http_status(head.bytes, head.length);
    *retry_after = strtol(wait, NULL, 10);
    /* A refusal's body only explains it, so one of unknown length is left unread. */
    size_t length = call->status == 101 ? 0 : MIN(strtoul(size, NULL, 10), HEAD_LIMIT);
    while (call->body.length < length && read_byte(exec, &call->body, cancel_fd, deadline))
        continue;
    if (call->status != 101 && !call->body.length)
        buffer_append(&call->body, head.bytes, strcspn(head.bytes, "\r\n"));
    return true;
}

static bool upgrade(struct kube *kube, struct kube_call *call, int64_t deadline, long *retry_after,
                    cordon_error **error)
{
    struct kube_exec *exec = call->context;
    kube_exec_close(exec);
    if (!(exec->stream = calloc(1, sizeof *exec->stream)))
        return fail_no_memory(error);
    exec->stream->out = BUFFER_UP_TO(OUT_LIMIT);
    struct kube_connection *connection = &exec->stream->connection;
    if (!kube_connection_prepare(connection, kube, call->path, error) ||
        (kube->curl->easy_setopt(connection->handle, CURLOPT_CONNECT_ONLY, 1L) && !fail_no_memory(error)) ||
        !kube_connection_run(connection, kube, call, deadline, error))
        return false;
    curl_socket_t fd = CURL_SOCKET_BAD;
    if (connection->result == CURLE_OK) {
        connection->result = CURLE_GOT_NOTHING;
        kube->curl->easy_getinfo(connection->handle, CURLINFO_ACTIVESOCKET, &fd);
    }
    exec->carrier = (struct carrier){fd, fd, exec, receive, transmit};
    if (fd != CURL_SOCKET_BAD && send_upgrade(exec, kube->cancel_fd, deadline) &&
        read_reply(exec, call, kube->cancel_fd, deadline, retry_after))
        return true;
    if (connection->result == CURLE_ABORTED_BY_CALLBACK)
        return fail(error, ERROR_CANCELLED, "cancelled while waiting to %s", call->purpose);
    return kube_connection_fail(connection, kube, call->purpose, error);
}

bool kube_exec_open(struct kube_exec *exec, struct kube *kube, const char *pod, const char *container,
                    const char *const *argv, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    const char *path =
        arena_format(&arena, "/api/v1/namespaces/%s/pods/%s/exec?stdin=1&stdout=1&stderr=1&container=%s",
                     kube->config.namespace, url_escape(&arena, pod, ""), url_escape(&arena, container, ""));
    for (; *argv; argv++)
        path = arena_format(&arena, "%s&command=%s", path, url_escape(&arena, *argv, ""));
    auto_kube_call struct kube_call call = {.purpose = "exec in the pod", .path = path, .context = exec};
    if (arena_check(&arena, error) && kube_repeat(kube, &call, upgrade, error)) {
        if (call.status == 101)
            return true;
        if (kube_call_succeeded(&call, error))
            error_set(error, ERROR_PROTOCOL, "cannot %s: something on the way to %s does not pass WebSockets",
                      call.purpose, kube->config.server);
    }
    kube_exec_close(exec);
    return false;
}

void kube_exec_close(struct kube_exec *exec)
{
    auto_free struct kube_stream *stream = take(exec->stream);
    if (stream) {
        kube_connection_close(&stream->connection);
        buffer_free(&stream->out);
    }
}
