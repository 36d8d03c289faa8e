#include "code/router.h"

#include "base/text.h"
#include "base/units.h"
#include "code/screen.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define LOG_LIMIT ((size_t)256 << 10)
#define MESSAGE_LIMIT ((size_t)16 << 10)
#define UNREAD_FRAME_LIMIT 4 /* of the largest size */
#define STASH_RESULT "StashResult"

enum member {
    TYPE,
    REQUEST_ID,
    SERVER,
    TOOL,
    ARGS,
    URI,
    KEY,
    VALUE,
    TTL,
    MESSAGE,
    RESULT,
    ERROR_KIND,
    MEMBER_COUNT
};

static const char *const member_names[MEMBER_COUNT] = {"type",     "request_id", "server", "tool",
                                                       "args",     "uri",        "key",    "value",
                                                       "ttl_secs", "message",    "result", "error_kind"};

static const struct {
    const char *name;
    bool is_retryable;
    const char *fix;
} codes[] = {
    {"TIMEOUT", true, "try again, or ask for less"},
    {"CIRCUIT_OPEN", true, "wait before calling this server again"},
    {"RATE_LIMIT", true, "make fewer calls, or continue in another program"},
    {"UPSTREAM_ERROR", true, "try again"},
    {"SERVER_NOT_FOUND", false, "look in the manifest for the servers' names"},
    {"TOOL_NOT_FOUND", false, "look in the manifest for the tools' names"},
    {"GROUP_POLICY_DENIED", false, "use one program for each strict group"},
    {"TRANSPORT_DEAD", false, "use another server; this one is down"},
    {"INTERNAL", false, NULL},
    {"TOOL_ERROR", false, NULL}, /* the last row is the default */
};

void router_end(struct router *router, enum ending ending, const char *format, ...)
{
    if (router->ending)
        return;
    char message[MESSAGE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    router->ending = ending;
    buffer_clear(&router->conclusion);
    buffer_append_text(&router->conclusion, message);
}

void router_end_late(struct router *router)
{
    router_end(router, ENDING_TIMEOUT, "the program ran out of time after %" PRIu64 " ms; raise timeout_ms",
               router->settings.timeout_ms);
}

void router_end_out_of_memory(struct router *router)
{
    char size[UNITS_TEXT_SIZE];
    router_end(router, ENDING_HEAP, "the program ran out of memory, with a heap of %s; raise max_heap_size",
               units_format_size(size, router->settings.max_heap_size));
}

static void end_malformed(struct router *router, const char *problem)
{
    router_end(router, ENDING_EXECUTION, "the worker sent a malformed frame: %s", problem);
}

/* Returns where the frame starts. */
static size_t open_frame(struct router *router)
{
    size_t start = router->out.length;
    buffer_append(&router->out, (char[FRAME_HEADER_SIZE]){0}, FRAME_HEADER_SIZE);
    return start;
}

static void close_frame(struct router *router, size_t start)
{
    if (router->out.failed) {
        router_end(router, ENDING_EXECUTION, "the worker leaves too many answers unread");
        return;
    }
    size_t length = router->out.length - start - FRAME_HEADER_SIZE;
    for (size_t i = FRAME_HEADER_SIZE; i-- > 0; length >>= 8)
        router->out.bytes[start + i] = (char)length;
}

static size_t open_reply(struct router *router, const char *type, uint64_t id, const char *tag)
{
    size_t start = open_frame(router);
    buffer_format(&router->out, "{\"type\":\"%s\",\"request_id\":%" PRIu64 ",\"result\":{\"%s\":", type, id, tag);
    return start;
}

static void send_refusal(struct router *router, const char *type, uint64_t id, const char *code, const char *message,
                         const char *fix)
{
    size_t known = 0;
    while (known + 1 < COUNT_OF(codes) && !text_equal(codes[known].name, code))
        known++;
    size_t start = open_reply(router, type, id, "Err");
    buffer_format(&router->out, "{\"code\":\"%s\",\"retryable\":%s,\"message\":", codes[known].name,
                  codes[known].is_retryable ? "true" : "false");
    span_quote(&router->out, message);
    buffer_append_text(&router->out, ",\"suggested_fix\":");
    span_quote(&router->out, fix ? fix : codes[known].fix);
    buffer_append_text(&router->out, "}}}");
    close_frame(router, start);
}

static void send_value(struct router *router, const char *type, uint64_t id, struct span value)
{
    enum {
        ENVELOPE_SIZE = 96
    };
    if (value.length + ENVELOPE_SIZE > code_settings_frame_limit(&router->settings)) {
        send_refusal(router, type, id, "TOOL_ERROR", "the answer is larger than max_ipc_message_size", "ask for less");
        return;
    }
    size_t start = open_reply(router, type, id, "Ok");
    buffer_append(&router->out, value.bytes, value.length);
    buffer_append_text(&router->out, "}}");
    close_frame(router, start);
}

static const char *reply_type(bool is_resource)
{
    return is_resource ? "ResourceReadResult" : "ToolCallResult";
}

void router_answer(struct router *router, uint64_t id, bool is_resource, struct span value)
{
    if (is_resource && value.length > router->settings.max_resource_size)
        router_refuse(router, id, true, "TOOL_ERROR", "the resource is larger than max_resource_size");
    else
        send_value(router, reply_type(is_resource), id, value);
}

void router_refuse(struct router *router, uint64_t id, bool is_resource, const char *code, const char *message)
{
    send_refusal(router, reply_type(is_resource), id, code, message, NULL);
}

bool router_begin(struct router *router, const char *source, cordon_error **error)
{
    size_t frame_limit = code_settings_frame_limit(&router->settings);
    router->in = BUFFER_UP_TO(frame_limit + FRAME_HEADER_SIZE);
    router->out = BUFFER_UP_TO(UNREAD_FRAME_LIMIT * frame_limit + MEBIBYTE);
    router->logs = BUFFER_UP_TO(2 * LOG_LIMIT);
    router->log_list = BUFFER_UP_TO(16 * LOG_LIMIT);
    router->conclusion = BUFFER_UP_TO(router->settings.max_output_size + MESSAGE_LIMIT);
    if (strlen(source) > router->settings.max_code_size)
        return fail_with_hint(error, ERROR_INVALID, "shorten it, or raise max_code_size",
                              "the program has %zu bytes, and the limit is %" PRIu64, strlen(source),
                              router->settings.max_code_size);

    size_t start = open_frame(router);
    buffer_append_text(&router->out, "{\"type\":\"Execute\",\"code\":");
    span_quote(&router->out, source);
    buffer_format(&router->out, ",\"manifest\":%s,\"config\":{", router->catalog.manifest);
    code_settings_write(&router->settings, &router->out);
    buffer_format(&router->out, "\"search\":%s,%s}}", router->is_search ? "true" : "false", router->catalog.known);
    close_frame(router, start);
    return (!router->out.failed && router->out.length - FRAME_HEADER_SIZE <= frame_limit) ||
           fail_with_hint(error, ERROR_INVALID, "raise max_ipc_message_size",
                          "the program and the manifest do not fit in a frame of %zu bytes", frame_limit);
}

/* A name that is no string, is too long or holds a NUL becomes "", which names nothing. */
static const char *read_name(struct span value, struct buffer *text)
{
    return span_text(value, text) && strlen(buffer_text(text)) == text->length ? buffer_text(text) : "";
}

struct objection {
    char message[4 * CATALOG_NAME_LIMIT];
    char fix[2 * CATALOG_NAME_LIMIT];
};

#define object(objection, code, ...) (text_format((objection)->message, sizeof(objection)->message, __VA_ARGS__), code)

static void suggest(struct objection *objection, const char *nearest)
{
    if (nearest)
        text_format(objection->fix, sizeof objection->fix, "did you mean '%s'?", nearest);
}

/* The code of the refusal, or NULL. */
static const char *judge(struct router *router, struct routed_call *call, struct objection *why)
{
    const struct catalog *catalog = &router->catalog;
    if (call->tool == NULL && !strings_contain(&catalog->servers, call->server)) {
        suggest(why, catalog_nearest(catalog, NULL, call->server));
        return object(why, "SERVER_NOT_FOUND", "the server '%s' is not available", call->server);
    }
    if (!call->tool && call->is_resource)
        return object(why, "TOOL_NOT_FOUND", "resources are not available on the server '%s'", call->server);
    if (!call->tool) {
        suggest(why, catalog_nearest(catalog, call->server, call->name));
        return object(why, "TOOL_NOT_FOUND", "the server '%s' has no tool '%.256s'%s%s", call->server, call->name,
                      why->fix[0] ? "; " : "", why->fix);
    }
    if (call->arguments.bytes[0] != '{')
        return object(why, "TOOL_ERROR", "a tool's arguments must be an object");
    if (call->arguments.length > router->settings.max_tool_call_args_size)
        return object(why, "TOOL_ERROR", "the arguments take %zu bytes, and max_tool_call_args_size is %" PRIu64,
                      call->arguments.length, router->settings.max_tool_call_args_size);
    const char *group = catalog_strict_group(catalog, call->server);
    if (group && router->group && !text_equal(group, router->group))
        return object(why, "GROUP_POLICY_DENIED", "'%s' is in the strict group '%s', and this program has called '%s'",
                      call->server, group, router->group);
    router->group = group ? group : router->group;
    return NULL;
}

static void take_call(struct router *router, const struct span *members, uint64_t id, int variant)
{
    auto_buffer struct buffer server = BUFFER_UP_TO(CATALOG_NAME_LIMIT);
    auto_buffer struct buffer name = BUFFER_UP_TO(URI_LIMIT);
    bool is_resource = variant;
    bool has_arguments = !is_resource && members[ARGS].bytes && !span_is(members[ARGS], "null");
    struct routed_call call = {.id = id,
                               .is_resource = is_resource,
                               .server = read_name(members[SERVER], &server),
                               .name = read_name(members[is_resource ? URI : TOOL], &name),
                               .arguments = has_arguments ? members[ARGS] : (struct span){"{}", 2}};
    struct objection why;
    why.fix[0] = '\0';
    if (router->calls >= router->settings.max_tool_calls) {
        text_format(why.message, sizeof why.message, "the program has made its %" PRIu64 " tool calls (max_tool_calls)",
                    router->settings.max_tool_calls);
        router_refuse(router, id, is_resource, "RATE_LIMIT", why.message);
        return;
    }
    router->calls++;
    call.tool = catalog_find(&router->catalog, call.server, is_resource ? NULL : call.name);
    const char *bad_uri = is_resource ? screen_uri(buffer_text(&name), name.length) : NULL;
    call.refusal = bad_uri ? object(&why, "TOOL_ERROR", "%s", bad_uri) : judge(router, &call, &why);
    if (!router->hooks.record(router->hooks.context, &call))
        router_end(router, ENDING_EXECUTION, "a call could not be recorded");
    else if (call.refusal)
        send_refusal(router, reply_type(is_resource), id, call.refusal, why.message, why.fix[0] ? why.fix : NULL);
    else
        router->hooks.dispatch(router->hooks.context, &call);
}

static void take_stash(struct router *router, const struct span *members, uint64_t id, int variant, int64_t now)
{
    if (!router->settings.has_stash) {
        send_refusal(router, STASH_RESULT, id, "TOOL_ERROR", "the stash is not available", NULL);
        return;
    }
    auto_buffer struct buffer key = BUFFER_UP_TO(STASH_KEY_LIMIT);
    auto_buffer struct buffer answer = BUFFER_UP_TO(STASH_VALUE_LIMIT);
    struct stash_request request = {.action = (enum stash_action)variant,
                                    .group = router->group,
                                    .key = read_name(members[KEY], &key),
                                    .value = members[VALUE].bytes ? members[VALUE] : (struct span){"null", 4},
                                    .ttl = STASH_USUAL_TTL,
                                    .now = now};
    if (members[TTL].bytes && !span_is(members[TTL], "null") && !span_number(members[TTL], &request.ttl))
        request.ttl = 0;
    struct stash_refusal refusal = stash_serve(router->stash, &request, &answer);
    if (refusal.code)
        send_refusal(router, STASH_RESULT, id, refusal.code, refusal.message, NULL);
    else if (answer.failed)
        send_refusal(router, STASH_RESULT, id, "INTERNAL", "out of memory", NULL);
    else
        send_value(router, STASH_RESULT, id, (struct span){answer.bytes, answer.length});
}

static void take_log(struct router *router, struct span message)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(LOG_LIMIT);
    if (!message.bytes || message.bytes[0] != '"') {
        end_malformed(router, "a log message must be a string");
    } else if (!span_text(message, &text) || router->logs.length + text.length >= LOG_LIMIT) {
        router->dropped_logs++;
    } else {
        buffer_append_text(&router->log_list, router->log_list.length ? "," : "");
        buffer_append(&router->log_list, message.bytes, message.length);
        buffer_append(&router->logs, buffer_text(&text), text.length);
        buffer_append_text(&router->logs, "\n");
    }
}

static void take_completion(struct router *router, const struct span *members)
{
    static const char *const tags[] = {"Ok", "Err"};
    struct span result[COUNT_OF(tags)];
    auto_buffer struct buffer message = BUFFER_UP_TO(router->in.limit);
    if (!span_members(members[RESULT], tags, result, COUNT_OF(tags)) || !result[0].bytes == !result[1].bytes) {
        end_malformed(router, "a result must be either Ok or Err");
    } else if (result[0].length > router->settings.max_output_size) {
        router_end(router, ENDING_EXECUTION, "the result takes %zu bytes, and max_output_size is %" PRIu64,
                   result[0].length, router->settings.max_output_size);
    } else if (result[0].bytes) {
        span_compact(result[0], &router->conclusion);
        router->ending = ENDING_RESULT;
    } else if (!span_text(result[1], &message)) {
        end_malformed(router, "an Err must be a string");
    } else if (span_is(members[ERROR_KIND], "\"timeout\"")) {
        router_end_late(router);
    } else if (span_is(members[ERROR_KIND], "\"heap_limit\"")) {
        router_end_out_of_memory(router);
    } else {
        router_end(router, span_is(members[ERROR_KIND], "\"execution\"") ? ENDING_EXECUTION : ENDING_THROWN, "%s",
                   buffer_text(&message));
    }
}

static void take_request(struct router *router, const struct span *members, int64_t now)
{
    static const struct {
        const char *type;
        bool is_stash;
        int variant;
    } requests[] = {
        {"\"ToolCallRequest\"", false, false},   {"\"ResourceReadRequest\"", false, true},
        {"\"StashPut\"", true, STASH_PUT},       {"\"StashGet\"", true, STASH_GET},
        {"\"StashDelete\"", true, STASH_DELETE}, {"\"StashKeys\"", true, STASH_KEYS},
    };
    size_t index = 0;
    uint64_t id = 0;
    while (index < COUNT_OF(requests) && !span_is(members[TYPE], requests[index].type))
        index++;
    if (index == COUNT_OF(requests))
        end_malformed(router, "its type is unknown, or out of turn");
    else if (!span_number(members[REQUEST_ID], &id))
        end_malformed(router, "a request_id must be a whole number");
    else if (router->is_search)
        router_end(router, ENDING_EXECUTION, "a search program gets only the manifest, and can make no request");
    else if (requests[index].is_stash)
        take_stash(router, members, id, requests[index].variant, now);
    else
        take_call(router, members, id, requests[index].variant);
}

static void take_frame(struct router *router, const char *bytes, size_t length, int64_t now)
{
    struct span members[MEMBER_COUNT];
    if (!span_members(span_check(bytes, length, SPAN_DEPTH_LIMIT), member_names, members, MEMBER_COUNT))
        end_malformed(router, "it is not a JSON object at most 200 deep");
    else if (span_is(members[TYPE], "\"Log\""))
        take_log(router, members[MESSAGE]);
    else if (now > router->deadline)
        router_end_late(router);
    else if (span_is(members[TYPE], "\"ExecutionComplete\""))
        take_completion(router, members);
    else
        take_request(router, members, now);
}

/* The size of the unfinished frame with its header, as far as that is known. */
static size_t awaited_size(const struct buffer *in)
{
    size_t length = 0;
    for (size_t i = 0; in->length >= FRAME_HEADER_SIZE && i < FRAME_HEADER_SIZE; i++)
        length = length << 8 | (unsigned char)in->bytes[i];
    return FRAME_HEADER_SIZE + length;
}

void router_feed(struct router *router, const char *bytes, size_t length, int64_t now)
{
    struct buffer *in = &router->in;
    while (length > 0 && !router->ending) {
        size_t missing = awaited_size(in) - in->length;
        size_t step = missing < length ? missing : length;
        if (!buffer_append(in, bytes, step)) {
            router_end(router, ENDING_EXECUTION, "there is no memory for the worker's frame");
        } else if (awaited_size(in) > in->limit) {
            router_end(router, ENDING_EXECUTION,
                       "the worker sent a frame of %zu bytes, and max_ipc_message_size is %zu",
                       awaited_size(in) - FRAME_HEADER_SIZE, in->limit - FRAME_HEADER_SIZE);
        } else if (in->length == awaited_size(in)) {
            take_frame(router, in->bytes + FRAME_HEADER_SIZE, in->length - FRAME_HEADER_SIZE, now);
            buffer_clear(in);
        }
        bytes += step;
        length -= step;
    }
}

void router_free(struct router *router)
{
    buffer_free(&router->in);
    buffer_free(&router->out);
    buffer_free(&router->logs);
    buffer_free(&router->log_list);
    buffer_free(&router->conclusion);
}
