#include "proxy/websocket.h"

#include "proxy/bounds.h"
#include "proxy/frames.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/reply.h"
#include "proxy/upstream.h"

#include <openssl/err.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define PIECE_SIZE ((size_t)16 << 10)

struct websocket {
    curl_socket_t server;
    int client; /* libmicrohttpd's; -1 except while frames pass */
    struct MHD_UpgradeResponseHandle *upgrade;
    struct buffer line; /* of the reply's head */
    struct frames frames;
    bool client_has_ended, server_has_ended;
};

static bool give_up(struct exchange *exchange, const char *why)
{
    const struct destination *destination = &exchange->route.destination;
    exchange_fail(exchange, 502, "the WebSocket to %s port %u failed: %s", destination->host, destination->port, why);
    return false;
}

static bool may_pass(struct exchange *exchange, enum flow flow, size_t length)
{
    return exchange->is_inside || meter_take(flow, length) || give_up(exchange, meter_denial()->reason);
}

static bool has_switched(const struct exchange *exchange)
{
    return exchange->reply.has_head && exchange->reply.status == MHD_HTTP_SWITCHING_PROTOCOLS;
}

static bool take_from_server(struct exchange *exchange, const char *bytes, size_t length)
{
    struct websocket *websocket = exchange->websocket;
    struct reply *reply = &exchange->reply;
    while (!reply->has_head && length > 0) {
        const char *end = memchr(bytes, '\n', length);
        size_t count = end ? (size_t)(end + 1 - bytes) : length;
        if (!buffer_append(&websocket->line, bytes, count))
            return give_up(exchange, "the reply's headers are too large");
        if (end && !reply_take_line(exchange, websocket->line.bytes, websocket->line.length))
            return false;
        if (end)
            buffer_free(&websocket->line);
        bytes += count;
        length -= count;
    }
    if (!reply->has_head)
        return true;
    if (!has_switched(exchange)) {
        length = MIN(length, reply->refusal_left);
        reply->refusal_left -= length;
        exchange->is_over = reply->refusal_left == 0;
        return reply_take_body(exchange, bytes, length, exchange->is_over);
    }
    if (exchange->patterns.count == 0)
        return buffer_append(&exchange->download, bytes, length) || give_up(exchange, "out of memory");
    return frames_feed(&websocket->frames, bytes, length, &exchange->download) ||
           give_up(exchange, "a frame cannot be checked for secrets");
}

static bool wants_server(const struct exchange *exchange)
{
    return !exchange->is_over && !exchange->websocket->server_has_ended &&
           (!has_switched(exchange) || exchange->download.length < BODY_WINDOW);
}

/* TLS may buffer bytes that epoll cannot see, so this stops early only when a pending download will call it again. */
static bool read_server(struct exchange *exchange)
{
    while (wants_server(exchange)) {
        char piece[PIECE_SIZE];
        size_t count = 0;
        ERR_clear_error();
        CURLcode result = curl_easy_recv(exchange->transfer, piece, sizeof piece, &count);
        if (result == CURLE_AGAIN)
            break;
        if (result != CURLE_OK || count == 0) {
            exchange->websocket->server_has_ended = true;
            return has_switched(exchange) || give_up(exchange, "the server closed the connection in the handshake");
        }
        if (!may_pass(exchange, FLOW_RECEIVED, count) || !take_from_server(exchange, piece, count))
            return false;
    }
    return true;
}

/* The upload is refilled only when empty, since TLS must be offered the same bytes again. */
static void write_server(struct exchange *exchange)
{
    struct buffer *upload = &exchange->upload;
    while (exchange->upload_position < upload->length) {
        size_t count = 0;
        ERR_clear_error();
        CURLcode result = curl_easy_send(exchange->transfer, upload->bytes + exchange->upload_position,
                                         upload->length - exchange->upload_position, &count);
        if (result == CURLE_AGAIN)
            return;
        /* After a write error the server is still read, since it may have sent a close frame. */
        if (result != CURLE_OK)
            break;
        exchange->upload_position += count;
    }
    buffer_clear(upload);
    exchange->upload_position = 0;
}

static bool serve_client(struct exchange *exchange)
{
    struct websocket *websocket = exchange->websocket;
    struct buffer *download = &exchange->download;
    if (download->length > 0) {
        ssize_t sent = send(websocket->client, download->bytes, download->length, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN)
            return false;
        buffer_consume(download, sent > 0 ? (size_t)sent : 0);
    }
    if (exchange->upload.length > 0 || websocket->client_has_ended)
        return true;
    char piece[PIECE_SIZE];
    ssize_t count = recv(websocket->client, piece, sizeof piece, MSG_DONTWAIT);
    websocket->client_has_ended = count == 0;
    if (count <= 0)
        return count == 0 || errno == EAGAIN;
    return may_pass(exchange, FLOW_SENT, (size_t)count) && buffer_append(&exchange->upload, piece, (size_t)count);
}

static void move(void *context, int fd, uint32_t events);

/* False if there is nothing more to wait for. */
static bool wait_for_more(struct exchange *exchange)
{
    const struct websocket *websocket = exchange->websocket;
    bool has_upload = exchange->upload.length > 0;
    bool has_download = exchange->download.length > 0;
    uint32_t from_server = (wants_server(exchange) ? EPOLLIN : 0U) | (has_upload ? EPOLLOUT : 0U);
    if (exchange->is_over || !loop_watch(websocket->server, from_server, move, exchange))
        return false;
    if (websocket->client < 0)
        return true;
    if ((websocket->client_has_ended && !has_upload) || (websocket->server_has_ended && !has_download))
        return false;
    return loop_watch(websocket->client, (has_upload ? 0U : EPOLLIN) | (has_download ? EPOLLOUT : 0U), move, exchange);
}

static void move(void *context, int fd, uint32_t events)
{
    (void)fd, (void)events;
    struct exchange *exchange = context;
    exchange->deadline = deadline_in(IDLE_TIMEOUT);
    if (exchange->transfer && (exchange->websocket->client < 0 || serve_client(exchange))) {
        write_server(exchange);
        if (read_server(exchange) && wait_for_more(exchange))
            return;
    }
    if (!exchange->is_over)
        give_up(exchange, "the connection was closed");
    if (exchange->transfer)
        loop_watch(exchange->websocket->server, 0, NULL, NULL);
    upstream_end(exchange);
    websocket_close(exchange);
}

void websocket_begin(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct buffer *upload = &exchange->upload;
    buffer_format(upload, "GET %s HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n", request->target);
    /* When secrets are scrubbed, no extension is offered: permessage-deflate would hide them from the scrubber. */
    list_each (header, &request->headers)
        if (exchange->patterns.count == 0 || strcasecmp(header->name, "Sec-WebSocket-Extensions") != 0)
            buffer_format(upload, "%s: %s\r\n", header->name, header->value);
    buffer_append_text(upload, "\r\n");

    struct websocket *websocket = exchange->websocket = arena_alloc(&exchange->arena, sizeof *websocket);
    if (websocket) {
        *websocket = (struct websocket){.server = CURL_SOCKET_BAD, .client = -1, .line = BUFFER_UP_TO(HEADER_LIMIT)};
        frames_start(&websocket->frames, &exchange->patterns);
        curl_easy_getinfo(exchange->transfer, CURLINFO_ACTIVESOCKET, &websocket->server);
    }
    if (websocket && !upload->failed) {
        move(exchange, -1, 0);
    } else {
        give_up(exchange, "out of memory");
        upstream_end(exchange);
    }
}

static void take_client(void *context, struct MHD_Connection *connection, void *unused, const char *early,
                        size_t early_size, MHD_socket client, struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)connection, (void)unused;
    struct exchange *exchange = context;
    exchange->websocket->client = client;
    exchange->websocket->upgrade = upgrade;
    if (early_size == 0 ||
        (may_pass(exchange, FLOW_SENT, early_size) && buffer_append(&exchange->upload, early, early_size)))
        move(exchange, -1, 0);
    else
        websocket_close(exchange);
}

struct MHD_Response *websocket_response(struct exchange *exchange)
{
    struct MHD_Response *response = MHD_create_response_for_upgrade(take_client, exchange);
    if (!response)
        return NULL;
    MHD_add_response_header(response, "Upgrade", "websocket");
    list_each (header, &exchange->reply.headers)
        MHD_add_response_header(response, header->name, *header->value ? header->value : " ");
    return response;
}

void websocket_close(struct exchange *exchange)
{
    struct websocket *websocket = exchange->websocket;
    if (!websocket || websocket->client < 0)
        return;
    if (exchange->transfer)
        loop_watch(websocket->server, 0, NULL, NULL);
    upstream_end(exchange);
    loop_watch(websocket->client, 0, NULL, NULL);
    websocket->client = -1;
    MHD_upgrade_action(take(websocket->upgrade), MHD_UPGRADE_ACTION_CLOSE);
    exchanges_note_work();
}

void websocket_free(struct exchange *exchange)
{
    struct websocket *websocket = take(exchange->websocket);
    if (!websocket)
        return;
    loop_watch(websocket->client, 0, NULL, NULL);
    buffer_free(&websocket->line);
    frames_free(&websocket->frames);
}
