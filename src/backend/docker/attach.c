/* libcurl makes the connection, with its TLS. It cannot hand over an upgraded one, so this file does the upgrade. */
#include "backend/docker/attach.h"

#include "base/fd.h"
#include "base/http.h"
#include "base/text.h"
#include "base/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#define CHUNK ((size_t)64 << 10)
#define CHUNK_BATCH 8
#define HEAD_LIMIT 8192
#define STREAM_STDOUT 1

void attach_demux(struct demux *demux, const char *bytes, size_t length, struct buffer *out, char *text, size_t size)
{
    while (length > 0) {
        size_t step = 1;
        if (demux->left == 0) {
            demux->header[demux->header_length++] = (unsigned char)*bytes;
            for (size_t i = 4; demux->header_length == sizeof demux->header && i < sizeof demux->header; i++)
                demux->left = demux->left << 8 | demux->header[i];
            demux->header_length %= sizeof demux->header;
        } else {
            step = length < demux->left ? length : demux->left;
            demux->left -= step;
            size_t used = strlen(text);
            if (out && demux->header[0] == STREAM_STDOUT)
                buffer_append(out, bytes, step);
            else
                text_format(text + used, size - used, "%.*s", (int)step, bytes);
        }
        bytes += step;
        length -= step;
    }
}

/* TLS may hold bytes that poll cannot see, so only CURLE_AGAIN says that there are none. */
static int receive(void *context, struct buffer *arrived)
{
    struct attach *attach = context;
    for (int i = 0; i < CHUNK_BATCH; i++) {
        char bytes[CHUNK];
        size_t count = 0;
        CURLcode result = attach->curl->easy_recv(attach->handle, bytes, sizeof bytes, &count);
        if (result != CURLE_OK || count == 0)
            return result == CURLE_AGAIN ? 0 : -1;
        attach_demux(&attach->demux, bytes, count, arrived, attach->stderr_tail, sizeof attach->stderr_tail);
    }
    return 1;
}

static ssize_t transmit(void *context, const char *bytes, size_t length)
{
    struct attach *attach = context;
    size_t count = 0;
    CURLcode result = attach->curl->easy_send(attach->handle, bytes, length < CHUNK ? length : CHUNK, &count);
    return result == CURLE_OK || result == CURLE_AGAIN ? (ssize_t)count : -1;
}

static bool fail_attach(struct attach *attach, struct engine *engine, const char *cause, cordon_error **error)
{
    if (fd_wait(engine->cancel_fd, POLLIN, -1, clock_now()))
        return fail(error, ERROR_CANCELLED, "cancelled while waiting to attach to the container");
    const char *ssh_error = dial_error_line(&attach->dial, engine->arena);
    error_set(error, ERROR_UNAVAILABLE, "cannot attach to the container at %s: %s", engine->address.url,
              ssh_error ? ssh_error : cause);
    error_mark_retryable(error);
    return false;
}

static bool dial_engine(struct attach *attach, struct engine *engine, cordon_error **error)
{
    const struct libcurl *curl = attach->curl = engine->curl;
    __auto_type set = curl->easy_setopt;
    CURL *handle = attach->handle = curl->easy_init();
    attach->transfers = curl->multi_init();
    if (!handle || !attach->transfers || !route_apply(&engine->route, curl, handle, &attach->dial, error) ||
        set(handle, CURLOPT_URL, engine->route.base) || set(handle, CURLOPT_CONNECT_ONLY, 1L) ||
        set(handle, CURLOPT_CONNECTTIMEOUT, (long)(ENGINE_TIMEOUT / SECOND)) ||
        curl->multi_add_handle(attach->transfers, handle))
        return fail_no_memory(error);
    int count = 0;
    while (curl->multi_perform(attach->transfers, &count) == CURLM_OK && count > 0) {
        struct curl_waitfd cancel = {engine->cancel_fd, CURL_WAIT_POLLIN, 0};
        if (curl->multi_poll(attach->transfers, &cancel, 1, 1000, NULL) != CURLM_OK || cancel.revents)
            break;
    }
    const CURLMsg *message = curl->multi_info_read(attach->transfers, &count);
    CURLcode result = message ? message->data.result : CURLE_COULDNT_CONNECT;
    curl_socket_t fd = CURL_SOCKET_BAD;
    if (result != CURLE_OK || curl->easy_getinfo(handle, CURLINFO_ACTIVESOCKET, &fd) || fd == CURL_SOCKET_BAD)
        return fail_attach(attach, engine, curl->easy_strerror(result), error);
    attach->carrier = (struct carrier){fd, fd, attach, receive, transmit};
    return dial_answer(&attach->dial, &engine->route, error);
}

/* The reply's head is read a byte at a time, so that nothing of the stream is taken with it. */
static bool upgrade(struct attach *attach, struct engine *engine, const char *container, cordon_error **error)
{
    const char *request =
        arena_format(engine->arena,
                     "POST /v1.%u/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
                     "Host: %s\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n",
                     engine->version, container, strstr(engine->route.base, "//") + 2);
    int64_t deadline = deadline_in(ENGINE_TIMEOUT);
    for (ssize_t count; *request; request += count)
        if (!fd_wait(attach->carrier.out, POLLOUT, engine->cancel_fd, deadline) ||
            (count = transmit(attach, request, strlen(request))) < 0)
            return fail_attach(attach, engine, "the request was not taken", error);

    char head[HEAD_LIMIT] = "";
    for (size_t length = 0; !http_head_ends(head, length);) {
        size_t count = 0;
        CURLcode result = attach->curl->easy_recv(attach->handle, head + length, 1, &count);
        length += count;
        if (result == CURLE_AGAIN ? !fd_wait(attach->carrier.in, POLLIN, engine->cancel_fd, deadline)
                                  : count == 0 || length + 1 == sizeof head)
            return fail_attach(attach, engine, "no reply came", error);
    }
    unsigned status = http_status(head, strlen(head));
    head[strcspn(head, "\r\n")] = '\0';
    return status == 101 || status == 200 || fail_attach(attach, engine, head, error);
}

bool attach_open(struct attach *attach, struct engine *engine, const char *container, cordon_error **error)
{
    return dial_engine(attach, engine, error) && upgrade(attach, engine, container, error);
}

static void *run_bridge(void *context)
{
    struct attach *attach = context;
    bridge_run(attach->link, &attach->carrier, attach->folder);
    return NULL;
}

int attach_bridge(struct attach *attach, const char *folder, cordon_error **error)
{
    int ends[2];
    auto_close int private = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (private < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        error_set_errno(error, "cannot make the link");
        return -1;
    }
    auto_close int near = ends[0];
    auto_close int far = ends[1];
    attach->link = far;
    attach->folder = private;

    if (!thread_start(&attach->thread, run_bridge, attach)) {
        error_set_errno(error, "cannot start the stream link's thread");
        return -1;
    }
    attach->is_running = true;
    attach->link = take_fd(&far);
    attach->folder = take_fd(&private);
    return take_fd(&near);
}

void attach_close(struct attach *attach)
{
    if (attach->is_running) {
        shutdown(attach->link, SHUT_RDWR);
        pthread_join(attach->thread, NULL);
        close_fd(&attach->link);
        close_fd(&attach->folder);
        attach->is_running = false;
    }
    if (attach->handle && attach->transfers)
        attach->curl->multi_remove_handle(attach->transfers, attach->handle);
    if (attach->handle)
        attach->curl->easy_cleanup(take(attach->handle));
    if (attach->transfers)
        attach->curl->multi_cleanup(take(attach->transfers));
    dial_end(&attach->dial);
}
