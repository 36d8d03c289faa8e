/*
 * The head of an HTTP/1 message, where libcurl and libmicrohttpd cannot read it: CONNECT, and upgrades. It never
 * decides where a body ends. No library fits: llhttp is not in Debian 12, http-parser is no longer maintained, and
 * curl_easy_header needs libcurl 7.83 and sees only the transfers that libcurl makes itself.
 */
#pragma once

#include "base/buffer.h"

enum http_head_state {
    HTTP_HEAD_PARTIAL,
    HTTP_HEAD_WHOLE,
    HTTP_HEAD_TOO_LARGE,
    HTTP_HEAD_CLOSED,
};

struct http_field {
    const char *name, *value; /* point into the line; the value has no white space around it */
    size_t name_length, value_length;
};

/* Whether the last of these bytes completes an empty line. */
bool http_head_ends(const char *bytes, size_t length);
/* Appends what a non-blocking socket has of a head. Bytes after the head stay in the socket. */
enum http_head_state http_head_receive(int fd, struct buffer *head);
/* The code, from 100 to 999, of the status line at the start of bytes; or 0. */
unsigned http_status(const char *bytes, size_t length);
/* False if the line has no name, has white space in or before its name, or holds a NUL or a line break inside. */
bool http_field_parse(const char *line, size_t length, struct http_field *field);
/* If the line is a field of this name, copies as much of its value as fits. */
bool http_field_copy(const char *line, size_t length, const char *name, char *out, size_t size);
