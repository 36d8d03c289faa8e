/* An HTTP head, read as a status line, as a field, and from a socket in parts. */
#include "base/http.h"
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>

FUZZ(bytes, length)
{
    unsigned status = http_status(bytes, length);
    REQUIRE(status == 0 || (status >= 100 && status <= 999));
    struct http_field field;
    if (http_field_parse(bytes, length, &field))
        REQUIRE(field.value + field.value_length <= bytes + length && !memchr(field.value, '\n', field.value_length));

    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    auto_buffer struct buffer head = BUFFER_UP_TO(256);
    enum http_head_state state = HTTP_HEAD_PARTIAL;
    for (struct parts rest = {bytes, length}; rest.length > 0 && state == HTTP_HEAD_PARTIAL;) {
        struct parts part = next_part(&rest);
        send(ends[0], part.bytes, part.length, 0);
        state = http_head_receive(ends[1], &head);
    }
    REQUIRE(state != HTTP_HEAD_CLOSED);
    for (size_t i = 0; i <= head.length; i++)
        REQUIRE(http_head_ends(head.bytes, i) == (i == head.length && state == HTTP_HEAD_WHOLE));
    close(ends[0]);
    close(ends[1]);
}
