#include "base/http.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>

bool http_head_ends(const char *bytes, size_t length)
{
    return length >= 3 && (memcmp(bytes + length - 2, "\n\n", 2) == 0 || memcmp(bytes + length - 3, "\n\r\n", 3) == 0);
}

enum http_head_state http_head_receive(int fd, struct buffer *head)
{
    size_t room = head->limit - head->length;
    char *end = buffer_reserve(head, room);
    ssize_t seen = end ? recv(fd, end, room, MSG_PEEK) : 0;
    if (seen <= 0)
        return seen < 0 && errno == EAGAIN ? HTTP_HEAD_PARTIAL : HTTP_HEAD_CLOSED;
    size_t wanted = 1;
    while (wanted < (size_t)seen && !http_head_ends(head->bytes, head->length + wanted))
        wanted++;
    if (recv(fd, end, wanted, 0) != (ssize_t)wanted)
        return HTTP_HEAD_CLOSED;
    buffer_advance(head, wanted);
    if (http_head_ends(head->bytes, head->length))
        return HTTP_HEAD_WHOLE;
    return wanted == room ? HTTP_HEAD_TOO_LARGE : HTTP_HEAD_PARTIAL;
}

/* Some proxies put several spaces before the code. */
unsigned http_status(const char *bytes, size_t length)
{
    char line[32] = "";
    memcpy(line, bytes, MIN(length, sizeof line - 1));
    if (!text_after(line, "HTTP/1.0 ") && !text_after(line, "HTTP/1.1 "))
        return 0;
    const char *code = line + strlen("HTTP/1.1");
    code += strspn(code, " ");
    bool is_code = *code != '0' && strspn(code, "0123456789") == 3 && strcspn(code, " \t\r\n") == 3;
    return is_code ? (unsigned)strtoul(code, NULL, 10) : 0;
}

bool http_field_parse(const char *line, size_t length, struct http_field *field)
{
    if (memchr(line, '\0', length))
        return false;
    while (length > 0 && strchr(" \t\r\n", line[length - 1]))
        length--;
    const char *colon = memchr(line, ':', length);
    if (!colon || colon == line || memchr(line, '\r', length) || memchr(line, '\n', length))
        return false;
    const char *value = colon + 1;
    while (value < line + length && (*value == ' ' || *value == '\t'))
        value++;
    *field = (struct http_field){line, value, (size_t)(colon - line), (size_t)(line + length - value)};
    return !memchr(line, ' ', field->name_length) && !memchr(line, '\t', field->name_length);
}

bool http_field_copy(const char *line, size_t length, const char *name, char *out, size_t size)
{
    struct http_field field;
    if (!http_field_parse(line, length, &field) || field.name_length != strlen(name) ||
        strncasecmp(line, name, field.name_length) != 0)
        return false;
    text_format(out, size, "%.*s", (int)field.value_length, field.value);
    return true;
}
