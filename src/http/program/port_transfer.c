#include "http/program/port_transfer.h"

#include "base/text.h"
#include "http/program/settings.h"

#include <fcntl.h>
#include <sys/param.h>

/* Once there is a reply, the rest of the request's body is thrown away. So a success waits for the end of that. */
static void begin_reply(struct port_transfer *transfer, bool is_urgent)
{
    struct http_request *request = transfer->request;
    if (transfer->has_replied || !transfer->reply.is_whole ||
        !(is_urgent || request->has_body_ended || transfer->reply.status >= 300))
        return;
    transfer->has_replied = true;
    struct http_pairs fields = port_reply_fields(&transfer->reply, &request->arena);
    /* libmicrohttpd leaves out a field whose value is empty. */
    list_each (field, &fields)
        reply_header(request, field->name, field->value[0] ? field->value : " ");
    reply_stream(request, transfer->reply.status, NULL, transfer->reply.size);
}

static size_t take_line(char *line, size_t size, size_t length, void *context)
{
    (void)size;
    struct port_transfer *transfer = context;
    bool is_good = port_reply_add(&transfer->reply, &transfer->request->arena, line, length);
    return is_good && transfer->reply.status != 101 ? length : 0;
}

static size_t take_body(char *bytes, size_t size, size_t length, void *context)
{
    (void)size;
    struct port_transfer *transfer = context;
    begin_reply(transfer, false);
    if (transfer->has_replied && reply_is_full(transfer->request)) {
        transfer->paused |= CURLPAUSE_RECV;
        return CURL_WRITEFUNC_PAUSE;
    }
    transfer->reply_size += length;
    if (!transfer->has_replied && transfer->reply_size > settings.max_buffered)
        return 0;
    reply_write(transfer->request, bytes, length);
    return length;
}

static size_t give_body(char *out, size_t size, size_t count, void *context)
{
    struct port_transfer *transfer = context;
    struct http_request *request = transfer->request;
    size_t length = MIN(size * count, request->body.length);
    if (length == 0 && !request->has_body_ended) {
        transfer->paused |= CURLPAUSE_SEND;
        return CURL_READFUNC_PAUSE;
    }
    memcpy(out, buffer_text(&request->body), length);
    request_consume(request, length);
    return length;
}

/*
 * libcurl 7.88 calls connect even on a socket that is said to be connected. So it gets a stand-in on which that sends
 * nothing, and swap_socket puts the real one in its place before the request is written.
 */
static curl_socket_t give_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose, (void)address;
    struct port_transfer *transfer = context;
    if (transfer->curl_socket >= 0)
        return CURL_SOCKET_BAD;
    return transfer->curl_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

static int swap_socket(void *context, char *peer, char *own, int peer_port, int own_port)
{
    (void)peer, (void)own, (void)peer_port, (void)own_port;
    const struct port_transfer *transfer = context;
    return dup3(transfer->watch.fd, transfer->curl_socket, O_CLOEXEC) < 0 ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static int skip_connecting(void *unused, curl_socket_t socket, curlsocktype purpose)
{
    (void)unused, (void)socket, (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static int set_watch(CURL *easy, curl_socket_t socket, int wanted, void *context, void *unused)
{
    (void)easy, (void)socket, (void)unused;
    struct port_transfer *transfer = context;
    uint32_t events = (wanted & CURL_POLL_IN ? EPOLLIN : 0) | (wanted & CURL_POLL_OUT ? EPOLLOUT : 0);
    return watch_set(&transfer->watch, events) ? 0 : -1;
}

static int set_timeout(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    struct port_transfer *transfer = context;
    timer_set(&transfer->timeout, milliseconds < 0 ? NO_DEADLINE : deadline_in(milliseconds * MILLISECOND));
    return 0;
}

static void fail_transfer(struct port_transfer *transfer, const char *cause)
{
    if (transfer->reply.length > REPLY_HEAD_LIMIT)
        cause = "its head is larger than 32K";
    else if (!transfer->has_replied && transfer->reply_size > settings.max_buffered)
        cause = "more than --max-buffered of it came before the request had ended";
    struct http_request *request = transfer->request;
    port_transfer_close(transfer,
                        arena_format(&request->arena, "port %u gave no valid HTTP reply: %s", request->port, cause));
}

static void step(struct port_transfer *transfer, curl_socket_t socket)
{
    int count = 0;
    if (transfer->curl->multi_socket_action(transfer->multi, socket, 0, &count) != CURLM_OK) {
        fail_transfer(transfer, "libcurl failed");
        return;
    }
    const CURLMsg *end = transfer->curl->multi_info_read(transfer->multi, &count);
    if (!end) {
        begin_reply(transfer, false);
    } else if (end->data.result == CURLE_OK && transfer->reply.is_whole) {
        begin_reply(transfer, true);
        reply_end(transfer->request);
        port_transfer_close(transfer, NULL);
    } else {
        bool is_malformed = end->data.result == CURLE_OK || end->data.result == CURLE_WRITE_ERROR ||
                            end->data.result == CURLE_UNSUPPORTED_PROTOCOL;
        fail_transfer(transfer,
                      is_malformed ? "its head is malformed" : transfer->curl->easy_strerror(end->data.result));
    }
}

static void step_when_ready(void *context, uint32_t events)
{
    (void)events;
    struct port_transfer *transfer = context;
    step(transfer, transfer->curl_socket);
}

static void step_when_due(void *context)
{
    step(context, CURL_SOCKET_TIMEOUT);
}

static void go_on(void *context)
{
    struct port_transfer *transfer = context;
    begin_reply(transfer, false);
    if (!transfer->paused)
        return;
    transfer->paused = 0;
    CURLcode result = transfer->curl->easy_pause(transfer->easy, CURLPAUSE_CONT);
    if (result != CURLE_OK)
        fail_transfer(transfer, transfer->curl->easy_strerror(result));
}

void port_transfer_wake(struct port_transfer *transfer)
{
    if (transfer->easy)
        timer_set(&transfer->wake, 0);
}

static bool add_line(struct port_transfer *transfer, const char *line)
{
    struct curl_slist *longer = transfer->curl->slist_append(transfer->lines, line);
    transfer->lines = longer ? longer : transfer->lines;
    return longer;
}

/* To libcurl, "NAME:" takes away a header of its own, and "NAME;" is one with no value. */
static bool add_lines(struct port_transfer *transfer)
{
    struct http_request *request = transfer->request;
    struct strings lines = port_request_lines(request);
    bool ok = add_line(transfer, "Expect:") && add_line(transfer, "Accept:") && add_line(transfer, "Connection: close");
    list_each (line, &lines) {
        size_t length = strcspn(*line, ":");
        bool is_empty = text_equal(*line + length, ": ");
        ok = ok && add_line(transfer, is_empty ? arena_format(&request->arena, "%.*s;", (int)length, *line) : *line);
    }
    return ok && !request->arena.failed;
}

#define SET(option, value) (transfer->curl->easy_setopt(transfer->easy, CURLOPT_##option, value) == CURLE_OK)
#define SET_MULTI(option, value) (transfer->curl->multi_setopt(transfer->multi, CURLMOPT_##option, value) == CURLM_OK)

static bool describe_request(struct port_transfer *transfer)
{
    struct http_request *request = transfer->request;
    const char *declared = request_header(request, "Content-Length");
    bool is_chunked = request_header(request, "Transfer-Encoding");
    curl_off_t size = declared && !is_chunked ? strtoll(declared, NULL, 10) : -1;
    bool ok = text_equal(request->method, "HEAD")
                  ? SET(NOBODY, 1L)
                  : SET(UPLOAD, (long)(declared || is_chunked)) && SET(INFILESIZE_LARGE, size);
    return ok && add_lines(transfer) && SET(HTTPHEADER, transfer->lines) && SET(CUSTOMREQUEST, request->method) &&
           SET(REQUEST_TARGET, request->target) && SET(URL, "http://127.0.0.1/") && SET(PROXY, "") &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L);
}

static bool set_callbacks(struct port_transfer *transfer)
{
    return SET(OPENSOCKETFUNCTION, give_socket) && SET(OPENSOCKETDATA, transfer) &&
           SET(SOCKOPTFUNCTION, skip_connecting) && SET(PREREQFUNCTION, swap_socket) && SET(PREREQDATA, transfer) &&
           SET(HEADERFUNCTION, take_line) && SET(HEADERDATA, transfer) && SET(WRITEFUNCTION, take_body) &&
           SET(WRITEDATA, transfer) && SET(READFUNCTION, give_body) && SET(READDATA, transfer) &&
           SET_MULTI(SOCKETFUNCTION, set_watch) && SET_MULTI(SOCKETDATA, transfer) &&
           SET_MULTI(TIMERFUNCTION, set_timeout) && SET_MULTI(TIMERDATA, transfer);
}

void port_transfer_start(struct port_transfer *transfer, struct http_request *request, int socket)
{
    auto_error cordon_error *error = NULL;
    const struct libcurl *curl = libcurl_load(&error);
    if (!curl) {
        reply_failure(request, error);
        return;
    }
    *transfer = (struct port_transfer){request,
                                       curl,
                                       curl->multi_init(),
                                       curl->easy_init(),
                                       .watch = {socket, step_when_ready, .context = transfer},
                                       .curl_socket = -1,
                                       .timeout = {step_when_due, .context = transfer},
                                       .wake = {go_on, .context = transfer}};
    if (!transfer->multi || !transfer->easy || !describe_request(transfer) || !set_callbacks(transfer) ||
        curl->multi_add_handle(transfer->multi, transfer->easy) != CURLM_OK)
        port_transfer_close(transfer, "cannot start a transfer; the server needs libcurl 7.80 or later");
}

void port_transfer_close(struct port_transfer *transfer, const char *problem)
{
    const struct libcurl *curl = take(transfer->curl);
    if (!curl)
        return;
    curl->multi_remove_handle(transfer->multi, transfer->easy);
    curl->easy_cleanup(take(transfer->easy));
    curl->multi_cleanup(take(transfer->multi));
    curl->slist_free_all(take(transfer->lines));
    watch_set(&transfer->watch, 0);
    timer_set(&transfer->timeout, NO_DEADLINE);
    timer_set(&transfer->wake, NO_DEADLINE);
    if (problem && transfer->has_replied)
        reply_abort(transfer->request);
    else if (problem)
        reply_error(transfer->request, 502, "%s", problem);
}
