/* Connect-RPC with the JSON codec. */
#pragma once

#include "http/program/request.h"

/* code is Connect's word, such as "not_found". For a streaming call, the error ends the stream. */
void connect_error(struct http_request *request, const char *code, const char *format, ...) PRINTF_LIKE(3);
void connect_failure(struct http_request *request, const cordon_error *error);
/* Takes the next frame from request->body. NULL if none is whole; *is_bad says that none will be. */
json_object *connect_take(struct http_request *request, bool *is_bad);
/* The same from a copy of the body, where a frame may be as large as WHOLE_BODY_LIMIT. */
json_object *connect_take_from(struct buffer *body, bool has_ended, bool *is_bad);
void connect_stream(struct http_request *request);
/* Takes over the message. */
void connect_send(struct http_request *request, json_object *message);
/* NULL, as when memory has run out, cuts the connection. */
void connect_send_text(struct http_request *request, const char *json);
void connect_end(struct http_request *request);
/* From Authorization, or NULL for the default user. */
const char *connect_user(struct http_request *request);
