#include "mcp/message.h"

#include "base/text.h"

static const struct mcp_revision revisions[] = {
    {.name = "2026-07-28", .has_structured_content = true, .is_stateless = true},
    {.name = "2025-11-25", .has_structured_content = true},
    {.name = "2025-06-18", .has_structured_content = true},
    {.name = "2025-03-26", .has_batches = true},
    {.name = "2024-11-05"},
};

const struct mcp_revision *mcp_revision_at(size_t index)
{
    return index < COUNT_OF(revisions) ? &revisions[index] : NULL;
}

const struct mcp_revision *mcp_revision_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(revisions); i++)
        if (text_equal(revisions[i].name, name))
            return &revisions[i];
    return NULL;
}

const struct mcp_revision *mcp_revision_with_handshake(void)
{
    const struct mcp_revision *revision = revisions;
    while (revision->is_stateless)
        revision++;
    return revision;
}

void mcp_lines_feed(struct mcp_lines *lines, const char *bytes, size_t length, mcp_line_callback *callback,
                    void *context)
{
    while (length > 0) {
        const char *end = memchr(bytes, '\n', length);
        size_t part = end ? (size_t)(end - bytes) : length;
        if (!lines->is_skipping && !buffer_append(&lines->partial, bytes, part)) {
            lines->is_skipping = true;
            callback(context, NULL, 0);
        }
        if (!end)
            return;
        const char *line = buffer_text(&lines->partial);
        if (!lines->is_skipping && strspn(line, " \t\r") < lines->partial.length)
            callback(context, line, lines->partial.length);
        size_t limit = lines->partial.limit;
        buffer_free(&lines->partial);
        *lines = (struct mcp_lines){.partial = BUFFER_UP_TO(limit)};
        bytes += part + 1;
        length -= part + 1;
    }
}

json_object *mcp_parse(const char *line, size_t length)
{
    /* json-c stops at a NUL, and passes stray bytes on, which an answer would then repeat. */
    for (size_t at = 0, step; at < length; at += step) {
        step = text_character_length(line + at, length - at);
        if (step == 0 || line[at] == '\0')
            return NULL;
    }
    return json_parse_to_depth(line, length, MCP_DEPTH_LIMIT);
}

bool mcp_is_identifier(json_object *value)
{
    return json_object_is_type(value, json_type_string) || json_object_is_type(value, json_type_int);
}

const char *mcp_get_name(json_object *object, const char *key)
{
    return json_is_c_string(json_get(object, key)) ? json_get_text(object, key) : NULL;
}

static bool has(json_object *object, const char *key)
{
    return json_object_object_get_ex(object, key, NULL);
}

struct mcp_message mcp_classify(json_object *value)
{
    json_object *id = json_get(value, "id");
    const char *version = mcp_get_name(value, "jsonrpc");
    struct mcp_message message = {.id = mcp_is_identifier(id) ? id : NULL,
                                  .method = mcp_get_name(value, "method"),
                                  .params = json_get(value, "params")};
    if (!json_object_is_type(value, json_type_object))
        message.fault = "a message must be an object";
    else if (!has(value, "method") && (has(value, "result") || has(value, "error")))
        message.kind = MCP_RESPONSE;
    else if (!version || !text_equal(version, "2.0"))
        message.fault = "jsonrpc must be \"2.0\"";
    else if (!message.method)
        message.fault = "method must be a string";
    else if (!has(value, "id"))
        message.kind = MCP_NOTIFICATION;
    else if (!message.id)
        message.fault = "id must be a string or an integer";
    else
        message.kind = MCP_REQUEST;
    return message;
}

static json_object *new_envelope(bool *failed)
{
    json_object *message = json_object_new_object();
    json_put_text(failed, message, "jsonrpc", "2.0");
    return message;
}

json_object *mcp_new_response(bool *failed, json_object *id)
{
    json_object *message = new_envelope(failed);
    if (id)
        json_put(failed, message, "id", json_object_get(id));
    else
        json_put_text(failed, message, "id", NULL);
    return message;
}

json_object *mcp_new_error(bool *failed, json_object *id, enum mcp_code code, const char *message)
{
    json_object *response = mcp_new_response(failed, id);
    json_object *error = json_put_object(failed, response, "error");
    json_put_number(failed, error, "code", code);
    json_put_text(failed, error, "message", message);
    return response;
}

json_object *mcp_new_notification(bool *failed, const char *method)
{
    json_object *message = new_envelope(failed);
    json_put_text(failed, message, "method", method);
    return message;
}

void mcp_put_identity(bool *failed, json_object *parent, const char *key)
{
    json_object *identity = json_put_object(failed, parent, key);
    json_put_text(failed, identity, "name", "cordon");
    json_put_text(failed, identity, "version", CORDON_VERSION);
}
