#include "proxy/upstream.h"

#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/connect.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/reply.h"
#include "proxy/tls.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/param.h>

#define IDLE_CONNECTION_LIMIT 64L
#define SPARE_LIMIT 32
#define TRANSFER_BUFFER (64L << 10)
#define DECODING_STEP ((size_t)16 << 10)

static CURLM *multi;
static CURL *spares[SPARE_LIMIT]; /* a reset costs less than a new handle */
static size_t spare_count;
static int64_t timer = NO_DEADLINE;
static bool is_connection[FD_LIMIT];   /* libcurl will close it through close_socket */
static uint16_t local_ports[FD_LIMIT]; /* of connections that were kept after a request; else 0 */

/* Where each connection leads. NULL for one to the caller's proxy that requests to any host may share. */
static struct peer {
    struct destination destination;
    struct address address;
    bool is_behind_proxy;
} * peers[FD_LIMIT];

static void act(curl_socket_t fd, int readiness)
{
    int running;
    ERR_clear_error();
    curl_multi_socket_action(multi, fd, readiness, &running);
}

static void socket_ready(void *context, int fd, uint32_t events)
{
    (void)context;
    act(fd,
        (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) | (events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
}

/* An idle connection stays watched until its next event, which saves two system calls when it is reused. */
static int watch_socket(CURL *transfer, curl_socket_t fd, int wanted, void *unused, void *unused_too)
{
    (void)transfer, (void)unused, (void)unused_too;
    uint32_t events = (wanted & CURL_POLL_IN ? EPOLLIN : 0U) | (wanted & CURL_POLL_OUT ? EPOLLOUT : 0U);
    if (wanted != CURL_POLL_REMOVE)
        loop_watch(fd, events, socket_ready, NULL);
    else
        loop_watch(fd, fd < FD_LIMIT && is_connection[fd] ? EPOLLIN : 0, loop_unwatch, NULL);
    return 0;
}

static int set_timer(CURLM *unused, long milliseconds, void *unused_too)
{
    (void)unused, (void)unused_too;
    timer = milliseconds < 0 ? NO_DEADLINE : deadline_in(milliseconds * MILLISECOND);
    return 0;
}

static bool may_pass(struct exchange *exchange, enum flow flow, size_t length)
{
    if (exchange->is_inside || meter_take(flow, length))
        return true;
    exchange_fail(exchange, 403, "%s", meter_denial()->reason);
    return false;
}

static size_t head_size(const struct request *request)
{
    size_t size = strlen(request->method) + strlen(request->target) + strlen("  HTTP/1.1\r\n\r\n");
    list_each (header, &request->headers)
        size += strlen(header->name) + strlen(header->value) + strlen(": \r\n");
    return size;
}

static size_t give_upload(char *out, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t length = MIN(size * count, exchange->upload.length - exchange->upload_position);
    if (length == 0 && !exchange->upload_is_whole) {
        exchange->is_paused = true;
        return CURL_READFUNC_PAUSE;
    }
    if (!may_pass(exchange, FLOW_SENT, length))
        return CURL_READFUNC_ABORT;
    memcpy(out, buffer_text(&exchange->upload) + exchange->upload_position, length);
    exchange->upload_position += length;
    if (!exchange->upload_is_whole)
        exchange_wake(exchange);
    return length;
}

/* When a reused connection closes with no reply, libcurl sends the request again, whatever its method. */
static bool may_send(struct exchange *exchange)
{
    if (!exchange->was_sent)
        return true;
    exchange_fail(exchange, 502,
                  "the connection to %s closed with no reply; the %s may have taken effect, so it was not sent again",
                  exchange->route.destination.host, exchange->request.method);
    return false;
}

static int rewind_upload(void *context, curl_off_t offset, int from)
{
    struct exchange *exchange = context;
    if (!may_send(exchange) || exchange->upload_was_cut || offset != 0 || from != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    exchange->upload_position = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t take_line(char *line, size_t size, size_t count, void *exchange)
{
    if (!may_pass(exchange, FLOW_RECEIVED, size * count))
        return 0;
    return reply_take_line(exchange, line, size * count) ? size * count : 0;
}

static bool pause_if_full(struct exchange *exchange)
{
    bool is_full = exchange->download.length >= BODY_WINDOW && exchange->upload_is_whole;
    exchange->is_paused |= is_full;
    return is_full;
}

static bool pass_body(struct exchange *exchange, const char *bytes, size_t length)
{
    return may_pass(exchange, FLOW_RECEIVED, length) && reply_take_body(exchange, bytes, length, false);
}

/* One read can grow a thousand times, so the transfer may have to pause in the middle of it. */
static size_t take_compressed(struct exchange *exchange, const char *bytes, size_t length)
{
    size_t used = MIN(exchange->decoded_ahead, length);
    size_t left = length - used;
    exchange->decoded_ahead -= used;
    bytes += used;
    for (size_t size = 0; left > 0 || size == DECODING_STEP;) {
        if (left > 0 && pause_if_full(exchange)) {
            exchange->decoded_ahead = length - left;
            return CURL_WRITEFUNC_PAUSE;
        }
        char plain[DECODING_STEP];
        size = sizeof plain;
        if (!decoder_run(&exchange->decoder, &bytes, &left, plain, &size)) {
            exchange_fail(exchange, 502, "the reply from %s is refused: its compressed body is corrupt",
                          exchange->route.destination.host);
            return 0;
        }
        if (!pass_body(exchange, plain, size))
            return 0;
    }
    return length;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    if (exchange->decoder.encoding != ENCODING_NONE)
        return take_compressed(exchange, bytes, size * count);
    if (pause_if_full(exchange))
        return CURL_WRITEFUNC_PAUSE;
    return pass_body(exchange, bytes, size * count) ? size * count : 0;
}

static bool is_idempotent(const char *method)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (text_equal(method, methods[i]))
            return true;
    return false;
}

static void note_kept_connection(CURL *transfer)
{
    curl_socket_t fd = CURL_SOCKET_BAD;
    long port = 0;
    curl_easy_getinfo(transfer, CURLINFO_ACTIVESOCKET, &fd);
    curl_easy_getinfo(transfer, CURLINFO_LOCAL_PORT, &port);
    if (fd >= 0 && fd < FD_LIMIT && is_connection[fd])
        local_ports[fd] = (uint16_t)port;
}

/*
 * Some versions of libcurl take a connection for alive when TLS's closing alert waits on it. libcurl names a connection
 * only by its port here. If another one shares that port, the cost is at most a needless new connection.
 */
static bool has_closed(int local_port)
{
    for (int fd = 0; fd < FD_LIMIT; fd++)
        if (local_ports[fd] == local_port && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1)
            return true;
    return false;
}

/* libcurl calls this before each attempt to send a request that is not idempotent. */
static int before_sending(void *context, char *address, char *local_address, int port, int local_port)
{
    (void)address, (void)local_address, (void)port;
    struct exchange *exchange = context;
    if (!may_send(exchange))
        return CURL_PREREQFUNC_ABORT;
    exchange->found_closed = !exchange->has_new_connection && local_port > 0 && has_closed(local_port);
    exchange->was_sent = !exchange->found_closed;
    return exchange->was_sent ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

/* Lets libcurl connect only to the route's checked addresses, whatever its name cache holds. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *wanted)
{
    (void)purpose;
    struct exchange *exchange = context;
    const struct route *route = &exchange->route;
    struct address address;
    if (!may_send(exchange) || !address_from_socket(&wanted->addr, &address))
        return CURL_SOCKET_BAD;
    exchange->has_new_connection = true;
    if (exchange->is_inside)
        return take_fd(&exchange->inside_socket);
    for (size_t i = 0; i < route->count; i++) {
        if (!address_in_range(&address, &route->addresses[i], 128))
            continue;
        int fd = socket(wanted->family, wanted->socktype | SOCK_CLOEXEC, wanted->protocol);
        if (fd < 0 || fd >= FD_LIMIT)
            return fd;
        is_connection[fd] = true;
        if (!(route->hop && route->is_plain_http) && (peers[fd] = malloc(sizeof(struct peer))))
            *peers[fd] = (struct peer){route->destination, address, route->hop != NULL};
        return fd;
    }
    return CURL_SOCKET_BAD;
}

static int close_socket(void *unused, curl_socket_t fd)
{
    (void)unused;
    if (fd < FD_LIMIT) {
        is_connection[fd] = false;
        local_ports[fd] = 0;
        free(take(peers[fd]));
    }
    loop_close(&fd);
    return 0;
}

static CURLcode set_roots(CURL *transfer, void *context, void *unused)
{
    (void)transfer, (void)unused;
    return tls_trust(context) ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
}

static bool add_line(struct curl_slist **list, const char *line)
{
    struct curl_slist *longer = curl_slist_append(*list, line);
    if (longer)
        *list = longer;
    return longer != NULL;
}

/* To libcurl, "Name;" is an empty value, and "Name:" is an order not to add that header by itself. */
static bool list_headers(struct exchange *exchange)
{
    const struct headers *headers = &exchange->request.headers;
    bool listed = add_line(&exchange->header_lines, "Expect:") &&
                  (headers_get(headers, "Accept") || add_line(&exchange->header_lines, "Accept:"));
    list_each (header, headers) {
        const char *line =
            arena_format(&exchange->arena, "%s%s%s", header->name, *header->value ? ": " : ";", header->value);
        listed = listed && add_line(&exchange->header_lines, line);
    }
    return listed;
}

/* Gives libcurl the checked addresses, so that it resolves nothing. The '+' lets the entry leave its cache. */
static bool list_addresses(struct exchange *exchange)
{
    const struct route *route = &exchange->route;
    const struct destination *peer = route_peer(route);
    if (peer->is_address)
        return true;
    const char *entry = arena_format(&exchange->arena, "+%s:%u", peer->host, peer->port);
    for (size_t i = 0; i < route->count; i++) {
        char text[ADDRESS_TEXT_SIZE];
        address_format(&route->addresses[i], text);
        bool is_ipv4 = address_is_ipv4(&route->addresses[i]);
        entry = arena_format(&exchange->arena, "%s%c%s%s%s", entry, i ? ',' : ':', is_ipv4 ? "" : "[", text,
                             is_ipv4 ? "" : "]");
    }
    return add_line(&exchange->addresses, entry);
}

#define SET(option, value) (curl_easy_setopt(exchange->transfer, CURLOPT_##option, value) == CURLE_OK)

/* Both settings are always given, or libcurl would look for them in the environment. */
static bool set_proxy(struct exchange *exchange)
{
    const struct hop *hop = exchange->route.hop;
    if (!hop)
        return SET(PROXY, "");
    char authority[AUTHORITY_SIZE];
    destination_format(&hop->destination, 0, authority);
    if (!SET(PROXY, arena_format(&exchange->arena, "http://%s", authority)) || !SET(NOPROXY, "") ||
        !SET(SUPPRESS_CONNECT_HEADERS, 1L))
        return false;
    const char *colon = strchr(hop->credentials, ':');
    return !colon || (SET(PROXYUSERNAME,
                          arena_copy_bytes(&exchange->arena, hop->credentials, (size_t)(colon - hop->credentials))) &&
                      SET(PROXYPASSWORD, colon + 1));
}

static int say_connected(void *unused, curl_socket_t fd, curlsocktype purpose)
{
    (void)unused, (void)fd, (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

/* A connection to a server inside is never shared with a request for the host's server at the same address. */
static bool set_inside(struct exchange *exchange)
{
    return !exchange->is_inside || (SET(SOCKOPTFUNCTION, say_connected) && SET(FRESH_CONNECT, 1L) &&
                                    (exchange->request.wants_websocket || SET(FORBID_REUSE, 1L)));
}

/* A proxy that is to read the request needs the whole URL. */
static const char *request_target(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (!exchange->route.hop || request->is_secure)
        return request->target;
    char authority[AUTHORITY_SIZE];
    destination_format(&request->destination, 80, authority);
    return arena_format(&exchange->arena, "http://%s%s", authority, *request->target == '/' ? request->target : "");
}

/* HTTP/1.1 only: a paused HTTP/2 stream may make libcurl hold tens of megabytes. */
static bool set_connection(struct exchange *exchange)
{
    char authority[AUTHORITY_SIZE];
    destination_format(&exchange->route.destination, 0, authority);
    const char *url =
        arena_format(&exchange->arena, "%s://%s/", exchange->request.is_secure ? "https" : "http", authority);
    return list_addresses(exchange) && SET(URL, url) && SET(RESOLVE, exchange->addresses) && set_proxy(exchange) &&
           SET(OPENSOCKETFUNCTION, open_socket) && SET(OPENSOCKETDATA, exchange) &&
           SET(CLOSESOCKETFUNCTION, close_socket) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(CONNECTTIMEOUT, (long)(OPENING_TIMEOUT / SECOND)) && SET(NOSIGNAL, 1L) && SET(CAINFO, NULL) &&
           SET(CAPATH, NULL) && SET(SSL_CTX_FUNCTION, set_roots) && SET(SSL_VERIFYPEER, 1L) && SET(SSL_VERIFYHOST, 2L);
}

static bool set_request(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (request->wants_websocket)
        return SET(CONNECT_ONLY, 1L) && SET(FRESH_CONNECT, 1L) && SET(HTTPPROXYTUNNEL, 1L);
    if (!list_headers(exchange) || !SET(HTTPHEADER, exchange->header_lines) ||
        !SET(REQUEST_TARGET, request_target(exchange)) || !SET(CUSTOMREQUEST, request->method))
        return false;
    if (!is_idempotent(request->method) && (!SET(PREREQFUNCTION, before_sending) || !SET(PREREQDATA, exchange)))
        return false;
    if (text_equal(request->method, "HEAD"))
        return SET(NOBODY, 1L);
    return !request->has_body ||
           (SET(UPLOAD, 1L) && SET(INFILESIZE_LARGE, (curl_off_t)request->length) && SET(READFUNCTION, give_upload) &&
            SET(READDATA, exchange) && SET(SEEKFUNCTION, rewind_upload) && SET(SEEKDATA, exchange));
}

static bool set_reply(struct exchange *exchange)
{
    return SET(HEADERFUNCTION, take_line) && SET(HEADERDATA, exchange) && SET(WRITEFUNCTION, take_body) &&
           SET(WRITEDATA, exchange) && SET(BUFFERSIZE, TRANSFER_BUFFER) && SET(ERRORBUFFER, exchange->problem) &&
           SET(PRIVATE, exchange);
}

void upstream_begin(struct exchange *exchange)
{
    if (!may_pass(exchange, FLOW_SENT, head_size(&exchange->request)))
        return;
    exchange->transfer = spare_count > 0 ? spares[--spare_count] : curl_easy_init();
    if (!exchange->transfer || !set_connection(exchange) || !set_inside(exchange) || !set_request(exchange) ||
        !set_reply(exchange) || exchange->arena.failed || curl_multi_add_handle(multi, exchange->transfer) != CURLM_OK)
        exchange_fail(exchange, 502, "libcurl cannot start the request; it must be built with OpenSSL");
}

static const char *remedy_for(const struct exchange *exchange, CURLcode result)
{
    /* libcurl 7.88 connects a connected socket again, which the Unix socket that stands in for a remote one refuses. */
    if (exchange->is_inside && result == CURLE_COULDNT_CONNECT)
        return "; reach a server in a remote sandbox directly, as NO_PROXY says, or through CONNECT";
    return result == CURLE_PEER_FAILED_VERIFICATION ? "; to trust another CA, add --upstream-ca FILE" : "";
}

static void fail_transfer(struct exchange *exchange, CURLcode result)
{
    const struct destination *destination = &exchange->route.destination;
    long proxy_status = 0;
    curl_easy_getinfo(exchange->transfer, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    if (exchange->route.hop && proxy_status >= 300 && !exchange->failure)
        exchange->failure = connect_explain(&exchange->route, proxy_status);
    exchange_fail(exchange, result == CURLE_OPERATION_TIMEDOUT ? 504 : 502, "the request to %s port %u%s failed: %s%s",
                  destination->host, destination->port, exchange->route.hop ? " through the upstream proxy" : "",
                  *exchange->problem ? exchange->problem : curl_easy_strerror(result), remedy_for(exchange, result));
}

void upstream_continue(struct exchange *exchange)
{
    if (!exchange->is_paused || !exchange->transfer)
        return;
    exchange->is_paused = false;
    CURLcode result = curl_easy_pause(exchange->transfer, CURLPAUSE_CONT);
    if (result != CURLE_OK) {
        fail_transfer(exchange, result);
        upstream_end(exchange);
    }
}

void upstream_review(const struct network_policy *policy)
{
    for (int fd = 0; fd < FD_LIMIT; fd++) {
        const struct peer *peer = peers[fd];
        struct denial denial;
        if (peer && (match_destination(policy, &peer->destination, &denial) == ACCESS_DENIED ||
                     (!peer->is_behind_proxy && !match_address(policy, &peer->destination, &peer->address, &denial))))
            shutdown(fd, SHUT_RDWR);
    }
}

void upstream_end(struct exchange *exchange)
{
    if (exchange->transfer) {
        curl_multi_remove_handle(multi, exchange->transfer);
        if (spare_count < SPARE_LIMIT && exchange->is_over && !exchange->failure && !exchange->is_paused &&
            !exchange->request.wants_websocket)
            curl_easy_reset(spares[spare_count++] = take(exchange->transfer));
        else
            curl_easy_cleanup(take(exchange->transfer));
    }
    curl_slist_free_all(take(exchange->header_lines));
    curl_slist_free_all(take(exchange->addresses));
}

bool upstream_start(cordon_error **error)
{
    multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;
    if (!multi || curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket) != CURLM_OK ||
        curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer) != CURLM_OK ||
        curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, IDLE_CONNECTION_LIMIT) != CURLM_OK)
        return fail(error, ERROR_SYSTEM, "libcurl cannot start");
    return true;
}

int64_t upstream_deadline(void)
{
    return timer;
}

static bool restart_on_new_connection(struct exchange *exchange)
{
    exchange->found_closed = false;
    return curl_multi_remove_handle(multi, exchange->transfer) == CURLM_OK && SET(FRESH_CONNECT, 1L) &&
           curl_multi_add_handle(multi, exchange->transfer) == CURLM_OK;
}

void upstream_run(void)
{
    if (timer != NO_DEADLINE && clock_now() >= timer) {
        timer = NO_DEADLINE;
        act(CURL_SOCKET_TIMEOUT, 0);
    }
    int left;
    for (const CURLMsg *message; (message = curl_multi_info_read(multi, &left));) {
        char *context = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &context);
        struct exchange *exchange = (void *)context;
        CURLcode result = message->data.result;
        if (result == CURLE_OK && exchange->request.wants_websocket) {
            exchange->connected(exchange);
            continue;
        }
        if (exchange->found_closed && restart_on_new_connection(exchange))
            continue;
        note_kept_connection(exchange->transfer);
        /* What the scrubber holds back of a broken reply may be the start of a secret, and is dropped. */
        if (result == CURLE_OK)
            reply_take_body(exchange, "", 0, true);
        else
            fail_transfer(exchange, result);
        exchange->is_over = true;
        upstream_end(exchange);
    }
}
