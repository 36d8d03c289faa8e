/* The head of a reply from a port inside a sandbox, line by line. */
#include "http/program/port_reply.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    struct port_reply reply = {0};
    const char *end = bytes + length;
    for (const char *line = bytes, *last; line < end && (last = memchr(line, '\n', (size_t)(end - line)));
         line = last + 1)
        if (!port_reply_add(&reply, &arena, line, (size_t)(last + 1 - line)))
            return;
    REQUIRE(reply.length <= REPLY_HEAD_LIMIT);
    if (!reply.is_whole)
        return;
    REQUIRE(reply.status == 101 || (reply.status >= 200 && reply.status <= 999));
    REQUIRE(reply.size == SIZE_UNKNOWN || (reply.size <= INT64_MAX && !reply.has_coding));
    list_each (field, &reply.fields)
        REQUIRE(field->name[0] && !strpbrk(field->name, " \t\r\n:") && !strpbrk(field->value, "\r\n"));
}
