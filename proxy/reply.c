#include "proxy/reply.h"

#include "base/http.h"
#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/connect.h"

#include <strings.h>

static bool refuse(struct exchange *exchange, const char *problem)
{
    exchange_fail(exchange, 502, "the reply from %s is refused: %s", exchange->route.destination.host, problem);
    return false;
}

static bool has_body(const struct exchange *exchange)
{
    unsigned status = exchange->reply.status;
    return !text_equal(exchange->request.method, "HEAD") && status != 204 && status != 304;
}

/* The server was asked not to compress. If it did, one layer of gzip or deflate is undone; the rest is refused. */
static bool ready_for_scrubbing(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    size_t layers = 0;
    list_each (header, &reply->headers) {
        if (strcasecmp(header->name, "Content-Encoding") != 0 || strcasecmp(header->value, "identity") == 0 ||
            !*header->value)
            continue;
        if (++layers > 1 || (strcasecmp(header->value, "gzip") != 0 && strcasecmp(header->value, "deflate") != 0))
            return refuse(exchange, "it is compressed in a way that cannot be checked for secrets");
        exchange->decoder.encoding = strcasecmp(header->value, "gzip") == 0 ? ENCODING_GZIP : ENCODING_DEFLATE;
    }
    headers_remove(&reply->headers, "Content-Encoding");
    reply->length = LENGTH_UNKNOWN;
    return true;
}

/*
 * A proxy's error page, and its answer to TRACE, may quote the request with its Proxy-Authorization. A reply that is
 * compressed comes from the server, which never saw that header.
 */
static void hide_proxy_credentials(struct exchange *exchange)
{
    const char *credentials = exchange->route.hop->credentials;
    bool may_quote = exchange->reply.status >= 400 || strcasecmp(exchange->request.method, "TRACE") == 0;
    if (!*credentials || !may_quote ||
        (exchange->patterns.count == 0 && headers_get(&exchange->reply.headers, "Content-Encoding")))
        return;
    list_add(&exchange->arena, &exchange->patterns, {base64_encode(&exchange->arena, credentials), "hidden"});
    scrubber_free(&exchange->scrubber);
    scrubber_start(&exchange->scrubber, &exchange->patterns);
}

static bool release_head(struct exchange *exchange)
{
    if (exchange->arena.failed)
        return refuse(exchange, "out of memory");
    exchange->reply.has_head = true;
    exchange_wake(exchange);
    return true;
}

static bool accept_websocket(struct exchange *exchange)
{
    struct headers *headers = &exchange->reply.headers;
    const char *problem = headers_check(headers);
    if (problem)
        return refuse(exchange, problem);
    if (!headers_name_websocket(headers))
        return refuse(exchange, "it switches to another protocol than WebSocket");
    if (exchange->patterns.count > 0 && headers_get(headers, "Sec-WebSocket-Extensions"))
        return refuse(exchange, "it uses a WebSocket extension, and cannot be checked for secrets");
    headers_drop_hop(&exchange->arena, headers);
    return release_head(exchange);
}

/* libcurl does not read the reply that declines a WebSocket, so its body is kept only if it needs no decoding. */
static void bound_refusal(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    if (!has_body(exchange) || reply->length == LENGTH_UNKNOWN || reply->length > (int64_t)BODY_WINDOW ||
        headers_get(&reply->headers, "Content-Encoding"))
        reply->length = 0;
    headers_remove(&reply->headers, "Content-Encoding");
    reply->refusal_left = (size_t)reply->length;
}

static bool end_head(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    long status = reply->status;
    if (!exchange->request.wants_websocket)
        curl_easy_getinfo(exchange->transfer, CURLINFO_RESPONSE_CODE, &status);
    else if (status == 101)
        return accept_websocket(exchange);
    if (status == 101 || status < 100 || status > 999)
        return refuse(exchange, "its status is not one that was asked for");
    if (status < 200) {
        reply->headers.count = 0;
        return true;
    }
    reply->status = (unsigned)status;
    if (exchange->route.hop && exchange->route.is_plain_http) {
        if (status == 407) {
            exchange->failure = connect_explain(&exchange->route, status);
            return refuse(exchange, "");
        }
        hide_proxy_credentials(exchange);
    }

    bool is_chunked;
    const char *problem = headers_check(&reply->headers);
    problem = problem ? problem : headers_framing(&reply->headers, &reply->length, &is_chunked);
    if (problem)
        return refuse(exchange, problem);
    headers_drop_hop(&exchange->arena, &reply->headers);
    if (exchange->request.wants_websocket)
        bound_refusal(exchange);
    if (exchange->patterns.count > 0 && has_body(exchange) && !ready_for_scrubbing(exchange))
        return false;
    return release_head(exchange);
}

static bool add_header(struct exchange *exchange, const struct http_field *field)
{
    auto_buffer struct buffer name = BUFFER_UP_TO(HEADER_LIMIT);
    auto_buffer struct buffer value = BUFFER_UP_TO(HEADER_LIMIT);
    headers_add(&exchange->arena, &exchange->reply.headers, field->name, field->name_length, field->value,
                field->value_length);
    if (exchange->patterns.count == 0 || exchange->arena.failed)
        return true;

    /* The proxy needs these two unscrubbed to frame the body, and never forwards them. */
    struct header *header = &exchange->reply.headers.items[exchange->reply.headers.count - 1];
    if (strcasecmp(header->name, "Content-Length") == 0 || strcasecmp(header->name, "Transfer-Encoding") == 0)
        return true;
    if (!scrubber_feed(&exchange->scrubber, header->name, strlen(header->name), true, &name) ||
        !scrubber_feed(&exchange->scrubber, header->value, strlen(header->value), true, &value))
        return refuse(exchange, "its headers are too large");
    *header = (struct header){arena_copy(&exchange->arena, buffer_text(&name)),
                              arena_copy(&exchange->arena, buffer_text(&value))};
    return true;
}

bool reply_take_line(struct exchange *exchange, const char *line, size_t length)
{
    struct reply *reply = &exchange->reply;
    if (reply->has_head) /* a trailer */
        return true;
    reply->head_size += length;
    if (reply->head_size > HEADER_LIMIT)
        return refuse(exchange, "its headers are too large");

    while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
        length--;
    if (length == 0)
        return end_head(exchange);
    if (reply->headers.count == 0 && length > 5 && memcmp(line, "HTTP/", 5) == 0) {
        reply->status = http_status(line, length);
        return true;
    }
    struct http_field field;
    if (!http_field_parse(line, length, &field))
        return refuse(exchange, "a header is malformed or folded");
    return add_header(exchange, &field);
}

bool reply_take_body(struct exchange *exchange, const char *bytes, size_t length, bool is_last)
{
    if (!exchange->reply.has_head)
        return refuse(exchange, "its headers are cut short");
    if (is_last && exchange->decoder.is_unfinished)
        return refuse(exchange, "its compressed body is cut short");
    if (!scrubber_feed(&exchange->scrubber, bytes, length, is_last, &exchange->download))
        return refuse(exchange, "too much of it came before the request had been sent");
    exchange_wake(exchange);
    return true;
}
