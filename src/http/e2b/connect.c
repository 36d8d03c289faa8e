#include "http/e2b/connect.h"

#include "base/base64.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>

#define STREAM_TYPE "application/connect+json"
/* A frame is a byte of flags, four bytes of big-endian length, and the message. */
#define FRAME_HEAD_SIZE 5
#define FLAG_END_OF_STREAM 2

static const struct {
    const char *code;
    unsigned status;
} statuses[] = {
    {"invalid_argument", 400}, {"failed_precondition", 400}, {"unauthenticated", 401},    {"permission_denied", 403},
    {"not_found", 404},        {"already_exists", 409},      {"resource_exhausted", 429}, {"unimplemented", 501},
    {"unavailable", 503},      {"deadline_exceeded", 504},
};

static void send_text(struct http_request *request, uint8_t flags, const char *text)
{
    if (!text) {
        reply_abort(request);
        return;
    }
    uint8_t head[FRAME_HEAD_SIZE] = {flags};
    memcpy(head + 1, &(uint32_t){htonl((uint32_t)strlen(text))}, sizeof(uint32_t));
    reply_write(request, head, sizeof head);
    reply_write(request, text, strlen(text));
}

static void send_frame(struct http_request *request, uint8_t flags, json_object *message)
{
    auto_json json_object *owned = message;
    send_text(request, flags, owned ? json_text(owned) : NULL);
}

void connect_send_text(struct http_request *request, const char *json)
{
    send_text(request, 0, json);
}

void connect_stream(struct http_request *request)
{
    reply_stream(request, 200, STREAM_TYPE, SIZE_UNKNOWN);
}

void connect_send(struct http_request *request, json_object *message)
{
    send_frame(request, 0, message);
}

void connect_end(struct http_request *request)
{
    send_frame(request, FLAG_END_OF_STREAM, json_object_new_object());
    reply_end(request);
}

void connect_error(struct http_request *request, const char *code, const char *format, ...)
{
    char message[2 * ERROR_TEXT_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    const char *type = request_header(request, "Content-Type");
    bool is_stream = type && text_after(type, STREAM_TYPE);
    bool failed = false;
    json_object *body = json_object_new_object();
    json_object *error = is_stream ? json_put_object(&failed, body, "error") : body;
    json_put_text(&failed, error, "code", code);
    json_put_text(&failed, error, "message", message);
    if (is_stream) {
        connect_stream(request);
        send_frame(request, FLAG_END_OF_STREAM, body);
        reply_end(request);
        return;
    }
    unsigned status = 500;
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (text_equal(statuses[i].code, code))
            status = statuses[i].status;
    reply_json(request, status, body, failed);
}

static const char *code_of(const cordon_error *error)
{
    static const char *const codes[ERROR_EXCEEDED + 1] = {
        [ERROR_INVALID] = "invalid_argument", [ERROR_DENIED] = "permission_denied",
        [ERROR_NOT_FOUND] = "not_found",      [ERROR_UNSUPPORTED] = "unimplemented",
        [ERROR_UNAVAILABLE] = "unavailable",  [ERROR_EXCEEDED] = "resource_exhausted",
    };
    if (error->number == ENOENT)
        return "not_found";
    if (error->number == EEXIST)
        return "already_exists";
    if (error->number == EACCES || error->number == EPERM || error->number == EROFS)
        return "permission_denied";
    return codes[error->code] ? codes[error->code] : "internal";
}

void connect_failure(struct http_request *request, const cordon_error *error)
{
    connect_error(request, code_of(error), "%s%s%s", error->message, error->hint[0] ? "; " : "", error->hint);
}

json_object *connect_take_from(struct buffer *body, bool has_ended, bool *is_bad)
{
    uint32_t length = 0;
    if (body->length >= FRAME_HEAD_SIZE)
        memcpy(&length, body->bytes + 1, sizeof length);
    size_t size = FRAME_HEAD_SIZE + (size_t)ntohl(length);
    if (body->length < size) {
        *is_bad = has_ended || size > WHOLE_BODY_LIMIT;
        return NULL;
    }
    const char *text = body->bytes + FRAME_HEAD_SIZE;
    bool is_plain = body->bytes[0] == 0 && !holds_nul(text, size - FRAME_HEAD_SIZE);
    auto_json json_object *message = is_plain ? json_parse(text, size - FRAME_HEAD_SIZE) : NULL;
    buffer_consume(body, size);
    *is_bad = !json_object_is_type(message, json_type_object);
    return *is_bad ? NULL : take(message);
}

json_object *connect_take(struct http_request *request, bool *is_bad)
{
    json_object *message = connect_take_from(&request->body, request->has_body_ended, is_bad);
    *is_bad |= !message && request->body.length >= STREAM_WINDOW;
    request_consume(request, 0);
    return message;
}

const char *connect_user(struct http_request *request)
{
    const char *header = request_header(request, "Authorization");
    const char *encoded = header ? text_after(header, "Basic ") : NULL;
    const char *pair = encoded ? base64_decode(&request->arena, encoded) : NULL;
    return pair ? arena_copy_bytes(&request->arena, pair, strcspn(pair, ":")) : NULL;
}
