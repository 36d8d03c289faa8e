#include "mcp/result.h"

#include "base/text.h"

#define RESOURCE_NOT_FOUND (-32002)

static const char *const codes[] = {
    [MCP_ABANDONED] = "TIMEOUT",           [MCP_TIMED_OUT] = "TIMEOUT",         [MCP_DEAD] = "TRANSPORT_DEAD",
    [MCP_SESSION_LOST] = "TRANSPORT_DEAD", [MCP_REFUSED] = "TRANSPORT_DEAD",    [MCP_THROTTLED] = "RATE_LIMIT",
    [MCP_BROKEN] = "UPSTREAM_ERROR",       [MCP_CIRCUIT_OPEN] = "CIRCUIT_OPEN", [MCP_NO_MEMORY] = "INTERNAL",
};

static struct mcp_result value_of(json_object *value)
{
    const char *text = value ? json_text(value) : "null";
    return text ? (struct mcp_result){NULL, text} : (struct mcp_result){"INTERNAL", "out of memory"};
}

/* json-c also takes "NaN", "True", "007", "1." and 'quotes', and clamps long integers: all would change a text. */
static bool has_only_json_words(const char *at)
{
    while (*(at += strspn(at, "{}[],: \t\r\n"))) {
        if (*at == '"') {
            for (at++; *at && *at != '"'; at++)
                at += at[0] == '\\' && at[1];
            at += *at == '"';
            continue;
        }
        size_t length = strcspn(at, "{}[],: \t\r\n\"");
        const char *number = at + (*at == '-');
        size_t digits = strspn(number, "0123456789");
        bool is_number = digits > 0 && (digits == 1 || number[0] != '0') && at[length - 1] >= '0' &&
                         at[length - 1] <= '9' && strspn(at, "0123456789+-.eE") == length && digits <= 19;
        if (!is_number && !text_after(at, "true") && !text_after(at, "false") && !text_after(at, "null"))
            return false;
        at += length;
    }
    return true;
}

static struct mcp_result parsed_or_plain(struct arena *arena, const struct buffer *text)
{
    const char *bytes = buffer_text(text);
    if (text->length == 4 && text_equal(bytes, "null"))
        return value_of(NULL);
    auto_json json_object *value = has_only_json_words(bytes) ? mcp_parse(bytes, text->length) : NULL;
    if (!value)
        value = json_object_new_string_len(bytes, (int)text->length);
    const char *json = value && !text->failed ? json_text(value) : NULL;
    json = json ? arena_copy(arena, json) : NULL;
    return json && !arena->failed ? (struct mcp_result){NULL, json} : (struct mcp_result){"INTERNAL", "out of memory"};
}

/* Returns how many blocks have text. */
static size_t join_texts(json_object *blocks, struct buffer *joined)
{
    size_t count = 0;
    for (size_t i = 0; i < json_length(blocks); i++) {
        json_object *text = json_get(json_object_array_get_idx(blocks, i), "text");
        if (!json_object_is_type(text, json_type_string))
            continue;
        buffer_append_text(joined, count++ ? "\n" : "");
        buffer_append(joined, json_object_get_string(text), (size_t)json_object_get_string_len(text));
    }
    return count;
}

/* Text blocks repeat the structured content. Any other block would be lost, so it is added under "_content". */
static struct mcp_result structured_with_blocks(json_object *structured, json_object *blocks)
{
    if (!json_object_is_type(structured, json_type_object) || json_get(structured, "_content"))
        return value_of(structured);
    bool failed = false;
    json_object *others = NULL;
    for (size_t i = 0; i < json_length(blocks); i++) {
        json_object *block = json_object_array_get_idx(blocks, i);
        if (json_get_text(block, "text"))
            continue;
        others = others ? others : json_put_array(&failed, structured, "_content");
        json_put(&failed, others, NULL, json_object_get(block));
    }
    return failed ? (struct mcp_result){"INTERNAL", "out of memory"} : value_of(structured);
}

struct mcp_result mcp_result_of(struct arena *arena, const struct mcp_endpoint *endpoint,
                                const struct mcp_exchange *exchange, bool is_resource)
{
    if (exchange->outcome != MCP_ANSWERED)
        return (struct mcp_result){codes[exchange->outcome],
                                   arena_format(arena, "the server '%s' %s", endpoint->name, exchange->cause)};
    json_object *result = json_get(exchange->response, "result");
    if (!json_object_is_type(result, json_type_object)) {
        json_object *error = json_get(exchange->response, "error");
        int64_t code = json_get_number(error, "code");
        const char *message = json_get_text(error, "message");
        bool is_final = code == MCP_INVALID_PARAMS || code == MCP_METHOD_NOT_FOUND || code == RESOURCE_NOT_FOUND;
        return (struct mcp_result){is_final ? "TOOL_ERROR" : "UPSTREAM_ERROR",
                                   message ? mcp_redact(arena, endpoint, message) : "the answer holds no result"};
    }
    const char *type = json_get_text(result, "resultType");
    if (type && !text_equal(type, "complete"))
        return (struct mcp_result){"TOOL_ERROR", "the server asks for further input, which a program cannot give"};

    auto_buffer struct buffer text = BUFFER_UP_TO(MCP_ANSWER_LIMIT);
    json_object *blocks = json_get(result, is_resource ? "contents" : "content");
    size_t count = join_texts(blocks, &text);
    if (json_get_bool(result, "isError"))
        return (struct mcp_result){"TOOL_ERROR",
                                   count ? mcp_redact(arena, endpoint, buffer_text(&text)) : "the tool failed"};
    if (json_get(result, "structuredContent"))
        return structured_with_blocks(json_get(result, "structuredContent"), blocks);
    if (count == 0 || count < json_length(blocks) || (is_resource && json_length(blocks) > 1))
        return value_of(json_length(blocks) ? blocks : NULL);
    return parsed_or_plain(arena, &text);
}
