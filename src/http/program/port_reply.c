#include "http/program/port_reply.h"

#include "base/http.h"
#include "base/units.h"

#include <strings.h>

static bool add_field(struct port_reply *reply, struct arena *arena, const struct http_field *field)
{
    const char *name = arena_copy_bytes(arena, field->name, field->name_length);
    const char *value = arena_copy_bytes(arena, field->value, field->value_length);
    list_add(arena, &reply->fields, {name, value});
    reply->has_coding |= strcasecmp(name, "Transfer-Encoding") == 0;
    if (strcasecmp(name, "Content-Length") != 0)
        return !arena->failed;
    uint64_t earlier_size = reply->size;
    return units_parse_number(value, 1, &reply->size) && reply->size <= INT64_MAX &&
           (earlier_size == SIZE_UNKNOWN || earlier_size == reply->size);
}

bool port_reply_add(struct port_reply *reply, struct arena *arena, const char *line, size_t length)
{
    reply->length += length;
    if (reply->length > REPLY_HEAD_LIMIT)
        return false;
    if (reply->is_whole)
        return true;
    if (!reply->status) {
        *reply = (struct port_reply){http_status(line, length), SIZE_UNKNOWN, .length = reply->length};
        return reply->status;
    }
    if (length > 2 || (line[0] != '\r' && line[0] != '\n')) {
        struct http_field field;
        return http_field_parse(line, length, &field) && add_field(reply, arena, &field);
    }
    reply->is_whole = reply->status >= 200 || reply->status == 101;
    if (!reply->is_whole)
        reply->status = 0;
    if (reply->has_coding)
        reply->size = SIZE_UNKNOWN;
    return true;
}
