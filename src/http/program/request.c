#include "http/program/request.h"

#include "base/units.h"
#include "http/program/counters.h"
#include "http/program/guest.h"
#include "http/program/settings.h"

#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define BLOCK_SIZE ((size_t)64 << 10)
/* A client that is still sending may miss an early reply, so up to this much of a refused body is read first. */
#define DISCARD_LIMIT ((uint64_t)64 << 20)

struct exchange {
    struct http_request request;
    unsigned holds;
    struct http_pairs headers, queries, reply_headers;
    uint64_t received, discarded;
    bool is_suspended, is_aborted;
    struct fd_watch hangup;

    unsigned status;               /* 0 until there is a reply */
    struct MHD_Response *response; /* until it is queued */
    struct buffer output;
    size_t output_start;
    bool has_output_ended;
};

struct timer http_timer;

static struct exchange *exchange_of(const struct http_request *request)
{
    return (struct exchange *)request;
}

struct http_request *request_hold(struct http_request *request)
{
    exchange_of(request)->holds++;
    return request;
}

void request_release(struct http_request *request)
{
    if (!request || --exchange_of(request)->holds > 0)
        return;
    guest_release(request->guest);
    json_object_put(request->json);
    buffer_free(&request->body);
    buffer_free(&exchange_of(request)->output);
    arena_free(&request->arena);
    free(request);
}

/* libmicrohttpd does not look at a suspended connection, and misses a close that comes with a part of the body. */
static void watch_for_hangup(struct exchange *exchange)
{
    watch_set(&exchange->hangup, exchange->is_suspended || !exchange->request.has_body_ended ? EPOLLRDHUP : 0);
}

static void suspend(struct exchange *exchange)
{
    MHD_suspend_connection(exchange->request.connection);
    exchange->is_suspended = true;
    watch_for_hangup(exchange);
}

static void resume(struct exchange *exchange)
{
    if (!exchange->is_suspended)
        return;
    exchange->is_suspended = false;
    watch_for_hangup(exchange);
    MHD_resume_connection(exchange->request.connection);
    timer_set(&http_timer, 0);
}

const char *request_header(struct http_request *request, const char *name)
{
    list_each (header, &exchange_of(request)->headers)
        if (strcasecmp(header->name, name) == 0)
            return header->value;
    return NULL;
}

const char *request_query(struct http_request *request, const char *name)
{
    list_each (query, &exchange_of(request)->queries)
        if (strcmp(query->name, name) == 0)
            return query->value;
    return NULL;
}

const struct http_pairs *request_headers(struct http_request *request)
{
    return &exchange_of(request)->headers;
}

const struct http_pairs *request_queries(struct http_request *request)
{
    return &exchange_of(request)->queries;
}

bool holds_nul(const char *json, size_t length)
{
    static const char escape[] = "\\u0000";
    for (size_t i = 0; i < length; i += json[i] == '\\' ? 2 : 1)
        if (!json[i] || (length - i >= strlen(escape) && memcmp(json + i, escape, strlen(escape)) == 0))
            return true;
    return false;
}

void request_consume(struct http_request *request, size_t count)
{
    buffer_consume(&request->body, count);
    if (!request->has_body_ended && request->body.length < STREAM_WINDOW)
        resume(exchange_of(request));
}

void reply_header(struct http_request *request, const char *name, const char *value)
{
    struct arena *arena = &request->arena;
    list_add(arena, &exchange_of(request)->reply_headers, {arena_copy(arena, name), arena_copy(arena, value)});
}

void reply_abort(struct http_request *request)
{
    exchange_of(request)->is_aborted = true;
    resume(exchange_of(request));
}

int request_take_over(struct http_request *request, void **tls)
{
    struct exchange *exchange = exchange_of(request);
    if (!exchange->is_suspended || !request->has_body_ended || exchange->status)
        return -1;
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    *tls = info ? info->tls_session : NULL;
    watch_set(&exchange->hangup, 0);
    return exchange->hangup.fd;
}

/* Takes over a response of libmicrohttpd's own making. */
static void reply_response(struct http_request *request, unsigned status, struct MHD_Response *response)
{
    struct exchange *exchange = exchange_of(request);
    if (!request->connection || exchange->status) {
        if (response)
            MHD_destroy_response(response);
        return;
    }
    if (status < STATUS_LIMIT)
        counters.replies[status]++;
    exchange->status = status;
    exchange->response = response;
    exchange->is_aborted |= !response || request->arena.failed;
    list_each (header, &exchange->reply_headers)
        MHD_add_response_header(response, header->name, header->value);
    resume(exchange);
}

static void reply_typed(struct http_request *request, unsigned status, const char *type, struct MHD_Response *response)
{
    if (type && response)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    reply_response(request, status, response);
}

void reply_bytes(struct http_request *request, unsigned status, const char *type, const void *bytes, size_t length)
{
    reply_typed(request, status, type, MHD_create_response_from_buffer(length, (void *)bytes, MHD_RESPMEM_MUST_COPY));
}

void reply_empty(struct http_request *request, unsigned status)
{
    reply_bytes(request, status, NULL, "", 0);
}

void reply_json(struct http_request *request, unsigned status, json_object *value, bool failed)
{
    auto_json json_object *owned = value;
    const char *text = failed || !owned ? NULL : json_text(owned);
    if (text)
        reply_bytes(request, status, "application/json", text, strlen(text));
    else
        reply_empty(request, MHD_HTTP_INTERNAL_SERVER_ERROR);
}

void reply_error(struct http_request *request, unsigned status, const char *format, ...)
{
    char message[2 * ERROR_TEXT_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    bool failed = false;
    json_object *body = json_object_new_object();
    json_put_number(&failed, body, "code", status);
    json_put_text(&failed, body, "message", message);
    /* The SDK would otherwise try 429 and 502 again, and only delay the news. */
    reply_header(request, "Should-Retry", "false");
    reply_json(request, status, body, failed);
}

void reply_failure(struct http_request *request, const cordon_error *error)
{
    static const unsigned statuses[ERROR_EXCEEDED + 1] = {
        [ERROR_INVALID] = 400,     [ERROR_DENIED] = 403,      [ERROR_NOT_FOUND] = 404,
        [ERROR_UNSUPPORTED] = 400, [ERROR_UNAVAILABLE] = 503, [ERROR_EXCEEDED] = 429,
    };
    reply_error(request, statuses[error->code] ? statuses[error->code] : 500, "%s%s%s", error->message,
                error->hint[0] ? "; " : "", error->hint);
}

static ssize_t give_output(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct exchange *exchange = context;
    struct buffer *output = &exchange->output;
    size_t count = MIN(room, output->length - exchange->output_start);
    if (exchange->is_aborted)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (count == 0 && exchange->has_output_ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (count == 0) {
        buffer_free(output);
        *output = BUFFER_UP_TO(2 * settings.max_buffered);
        suspend(exchange);
        return 0;
    }
    memcpy(out, output->bytes + exchange->output_start, count);
    exchange->output_start += count;
    if (2 * exchange->output_start >= output->length) {
        buffer_consume(output, exchange->output_start);
        exchange->output_start = 0;
    }
    if (output->length == 0 && !exchange->has_output_ended && exchange->request.on_drain)
        exchange->request.on_drain(&exchange->request);
    return (ssize_t)count;
}

void reply_stream(struct http_request *request, unsigned status, const char *type, uint64_t size)
{
    reply_typed(request, status, type, MHD_create_response_from_callback(size, BLOCK_SIZE, give_output, request, NULL));
}

void reply_write(struct http_request *request, const void *bytes, size_t length)
{
    struct exchange *exchange = exchange_of(request);
    if (!request->connection || exchange->is_aborted || exchange->has_output_ended)
        return;
    exchange->is_aborted = exchange->output.length - exchange->output_start + length > settings.max_buffered ||
                           !buffer_append(&exchange->output, bytes, length);
    resume(exchange);
}

bool reply_is_full(const struct http_request *request)
{
    return exchange_of(request)->output.length - exchange_of(request)->output_start >= STREAM_WINDOW;
}

void reply_end(struct http_request *request)
{
    exchange_of(request)->has_output_ended = true;
    resume(exchange_of(request));
}

static void hang_up(void *context, uint32_t events)
{
    (void)events;
    struct exchange *exchange = context;
    reply_abort(&exchange->request);
    watch_set(&exchange->hangup, 0);
    shutdown(exchange->hangup.fd, SHUT_RDWR);
}

static enum MHD_Result copy_pair(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    struct exchange *exchange = context;
    struct arena *arena = &exchange->request.arena;
    list_add(arena, kind == MHD_HEADER_KIND ? &exchange->headers : &exchange->queries,
             {arena_copy(arena, name), arena_copy(arena, value ? value : "")});
    return MHD_YES;
}

static bool queue_reply(struct exchange *exchange)
{
    struct MHD_Response *response = take(exchange->response);
    bool is_queued = MHD_queue_response(exchange->request.connection, exchange->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return is_queued;
}

static void check_size(struct http_request *request, uint64_t size)
{
    char text[UNITS_TEXT_SIZE];
    uint64_t limit = request->is_streamed ? settings.max_body : MIN(settings.max_body, WHOLE_BODY_LIMIT);
    if (size > limit)
        reply_error(request, MHD_HTTP_CONTENT_TOO_LARGE, "the body is larger than %s%s", units_format_size(text, limit),
                    limit == settings.max_body ? ", the server's --max-body" : "");
}

struct http_request *request_new(const char *method, const char *target, const char *path)
{
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return NULL;
    *exchange = (struct exchange){.request = {.body = BUFFER_UP_TO(2 * WHOLE_BODY_LIMIT)},
                                  .holds = 1,
                                  .hangup = {-1, hang_up, .context = exchange},
                                  .output = BUFFER_UP_TO(2 * settings.max_buffered)};
    struct http_request *request = &exchange->request;
    request->method = arena_copy(&request->arena, method);
    request->target = arena_copy(&request->arena, target);
    request->path = arena_copy(&request->arena, path);
    return request;
}

void request_add_header(struct http_request *request, const char *name, const char *value)
{
    copy_pair(exchange_of(request), MHD_HEADER_KIND, name, value);
}

struct http_request *request_begin(struct MHD_Connection *connection, const char *method, const char *target,
                                   const char *path, void (*on_head)(struct http_request *request))
{
    struct http_request *request = request_new(method, target, path);
    if (!request)
        return NULL;
    struct exchange *exchange = exchange_of(request);
    request->connection = connection;
    exchange->hangup.fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    watch_for_hangup(exchange);
    MHD_get_connection_values(connection, MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND, copy_pair, exchange);
    exchange->is_aborted = request->arena.failed;
    if (!exchange->is_aborted)
        on_head(request);

    const char *declared = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    uint64_t size = declared ? strtoull(declared, NULL, 10) : 0;
    check_size(request, size);
    if (exchange->response && size > DISCARD_LIMIT && !queue_reply(exchange))
        exchange->is_aborted = true;
    return request;
}

static bool take_upload(struct exchange *exchange, const char *upload, size_t *length)
{
    struct http_request *request = &exchange->request;
    if (!exchange->status && request->is_streamed && request->body.length >= STREAM_WINDOW) {
        suspend(exchange);
        return true;
    }
    size_t count = *length;
    *length = 0;
    exchange->received += count;
    check_size(request, exchange->received);
    if (exchange->status) {
        exchange->discarded += count;
        return exchange->discarded <= (request->key ? MAX(settings.max_body, DISCARD_LIMIT) : DISCARD_LIMIT);
    }
    if (!buffer_append(&request->body, upload, count))
        return false;
    if (request->is_streamed && request->on_body)
        request->on_body(request);
    return true;
}

bool request_continue(struct http_request *request, const char *upload, size_t *length)
{
    struct exchange *exchange = exchange_of(request);
    if (exchange->is_aborted)
        return false;
    if (*length > 0)
        return take_upload(exchange, upload, length);
    bool is_news = !request->has_body_ended;
    request->has_body_ended = true;
    watch_for_hangup(exchange);
    if (is_news && !exchange->status && request->on_body)
        request->on_body(request);
    if (exchange->is_aborted)
        return false;
    if (exchange->response)
        return queue_reply(exchange);
    suspend(exchange);
    return true;
}

void request_close(struct http_request *request)
{
    struct exchange *exchange = exchange_of(request);
    watch_set(&exchange->hangup, 0);
    exchange->is_suspended = false;
    request->connection = NULL;
    if (exchange->response)
        MHD_destroy_response(take(exchange->response));
    if (request->on_close)
        request->on_close(request);
    request_release(request);
}
