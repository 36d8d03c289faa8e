#include "mcp/server.h"

#include "base/text.h"

/* The answers to a batch leave together, once its last call has ended. */
struct mcp_batch {
    json_object *answers;
    size_t holders;
};

struct request {
    struct mcp_server *server;
    struct mcp_batch *batch;
    const struct mcp_revision *revision;
    json_object *id, *params;
    bool *failed; /* the output's: an answer that memory did not suffice for ends the connection */
};

/* Takes over the message. */
static void send_message(struct mcp_server *server, struct mcp_batch *batch, json_object *message)
{
    if (batch) {
        json_put(&server->output.failed, batch->answers, NULL, message);
        return;
    }
    const char *text = message ? json_text(message) : NULL;
    server->output.failed |= !text;
    if (text && buffer_append_text(&server->output, text))
        buffer_append_text(&server->output, "\n");
    json_object_put(message);
}

static void release_batch(struct mcp_server *server, struct mcp_batch *batch)
{
    if (!batch || --batch->holders > 0)
        return;
    if (json_length(batch->answers) > 0)
        send_message(server, NULL, take(batch->answers));
    json_object_put(batch->answers);
    free(batch);
}

static struct request request_new(struct mcp_server *server, struct mcp_batch *batch, json_object *id)
{
    return (struct request){
        .server = server, .batch = batch, .revision = server->agreed, .id = id, .failed = &server->output.failed};
}

static void refuse(const struct request *request, enum mcp_code code, const char *message)
{
    send_message(request->server, request->batch, mcp_new_error(request->failed, request->id, code, message));
}

static void put_revisions(bool *failed, json_object *parent, const char *key)
{
    json_object *list = json_put_array(failed, parent, key);
    for (size_t i = 0; mcp_revision_at(i); i++)
        json_put_text(failed, list, NULL, mcp_revision_at(i)->name);
}

/* Takes over the result. */
static void answer(const struct request *request, json_object *result)
{
    bool *failed = request->failed;
    if (request->revision->is_stateless) {
        json_put_text(failed, result, "resultType", "complete");
        mcp_put_identity(failed, json_put_object(failed, result, "_meta"), MCP_META("serverInfo"));
    }
    json_object *response = mcp_new_response(failed, request->id);
    json_put(failed, response, "result", result);
    send_message(request->server, request->batch, response);
}

/* The tool descriptions depend on this server's flags, so a client must not cache them for another. */
static json_object *new_uncached_result(const struct request *request)
{
    json_object *result = json_object_new_object();
    if (request->revision->is_stateless) {
        json_put_number(request->failed, result, "ttlMs", 0);
        json_put_text(request->failed, result, "cacheScope", "private");
    }
    return result;
}

static json_object *new_introduction(const struct request *request)
{
    json_object *result = new_uncached_result(request);
    json_put_object(request->failed, json_put_object(request->failed, result, "capabilities"), "tools");
    json_put_text(request->failed, result, "instructions", request->server->instructions);
    return result;
}

static void on_initialize(struct request *request)
{
    const char *name = json_get_text(request->params, "protocolVersion");
    if (!name) {
        refuse(request, MCP_INVALID_PARAMS, "protocolVersion must be a string");
        return;
    }
    const struct mcp_revision *wanted = mcp_revision_named(name);
    request->revision = wanted && !wanted->is_stateless ? wanted : mcp_revision_with_handshake();
    request->server->agreed = request->revision;
    json_object *result = new_introduction(request);
    json_put_text(request->failed, result, "protocolVersion", request->revision->name);
    mcp_put_identity(request->failed, result, "serverInfo");
    answer(request, result);
}

static void on_discover(struct request *request)
{
    request->revision = mcp_revision_at(0);
    json_object *result = new_introduction(request);
    put_revisions(request->failed, result, "supportedVersions");
    answer(request, result);
}

static void on_ping(struct request *request)
{
    answer(request, json_object_new_object());
}

static void on_list(struct request *request)
{
    json_object *result = new_uncached_result(request);
    json_object *list = json_put_array(request->failed, result, "tools");
    for (size_t i = 0; i < request->server->tool_count; i++)
        mcp_tool_describe(request->failed, list, &request->server->tools[i]);
    answer(request, result);
}

static void answer_call(struct mcp_server *server, struct mcp_call *call)
{
    struct request request = request_new(server, call->batch, call->id);
    request.revision = call->revision;
    if (call->text.failed) {
        buffer_clear(&call->text);
        json_object_put(take(call->attachment));
        json_object_put(take(call->structured));
        mcp_call_fail(call, "the call ran, but its result is over %zu MiB; ask for less", MCP_RESULT_LIMIT >> 20);
    }
    bool *failed = request.failed;
    json_object *result = json_object_new_object();
    json_object *content = json_put_array(failed, result, "content");
    json_object *block = json_put_object(failed, content, NULL);
    json_put_text(failed, block, "type", "text");
    json_put_bytes(failed, block, "text", buffer_text(&call->text), call->text.length);
    if (call->attachment)
        json_put(failed, content, NULL, take(call->attachment));
    if (call->structured && call->revision->has_structured_content)
        json_put(failed, result, "structuredContent", take(call->structured));
    json_put_bool(failed, result, "isError", call->is_error);
    answer(&request, result);
}

void mcp_server_finish(struct mcp_server *server, struct mcp_call *call)
{
    size_t kept = 0;
    for (size_t i = 0; i < server->call_count; i++)
        if (server->calls[i] != call)
            server->calls[kept++] = server->calls[i];
    server->call_count = kept;

    if (!call->is_cancelled)
        answer_call(server, call);
    release_batch(server, call->batch);
    json_object_put(call->id);
    json_object_put(call->progress_token);
    json_object_put(call->arguments);
    json_object_put(call->attachment);
    json_object_put(call->structured);
    buffer_free(&call->text);
    pthread_mutex_destroy(&call->lock);
    free(call);
}

static struct mcp_call *find_call(const struct mcp_server *server, json_object *id)
{
    for (size_t i = 0; i < server->call_count; i++)
        if (!server->calls[i]->is_cancelled && json_object_equal(server->calls[i]->id, id))
            return server->calls[i];
    return NULL;
}

static void queue_call(const struct request *request, const struct mcp_tool *tool, json_object *arguments)
{
    struct mcp_server *server = request->server;
    struct mcp_call *call = malloc(sizeof *call);
    if (!call) {
        refuse(request, MCP_INTERNAL_ERROR, "out of memory");
        return;
    }
    json_object *token = json_get(json_get(request->params, "_meta"), "progressToken");
    *call = (struct mcp_call){.arguments = json_object_get(arguments),
                              .text = BUFFER_UP_TO(MCP_RESULT_LIMIT),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .tool = tool,
                              .revision = request->revision,
                              .id = json_object_get(request->id),
                              .progress_token = mcp_is_identifier(token) ? json_object_get(token) : NULL,
                              .batch = request->batch};
    if (call->batch)
        call->batch->holders++;
    if (server->call_count == MCP_CALL_LIMIT)
        mcp_call_fail(call, "%d calls are in progress; try again when one has ended", MCP_CALL_LIMIT);
    if (!call->is_error && mcp_call_check(call))
        server->calls[server->call_count++] = call;
    else
        mcp_server_finish(server, call);
}

static void on_call(struct request *request)
{
    const struct mcp_server *server = request->server;
    const char *name = mcp_get_name(request->params, "name");
    json_object *arguments = json_get(request->params, "arguments");
    if (!name || (arguments && !json_object_is_type(arguments, json_type_object))) {
        refuse(request, MCP_INVALID_PARAMS, "name must be a string, and arguments an object");
        return;
    }
    for (size_t i = 0; i < server->tool_count; i++) {
        if (text_equal(server->tools[i].name, name)) {
            queue_call(request, &server->tools[i], arguments);
            return;
        }
    }
    char message[128];
    text_format(message, sizeof message, "there is no tool '%.64s'", name);
    refuse(request, MCP_INVALID_PARAMS, message);
}

static const struct {
    const char *name;
    void (*handle)(struct request *request);
} methods[] = {
    {"initialize", on_initialize}, {"server/discover", on_discover}, {"ping", on_ping},
    {"tools/list", on_list},       {"tools/call", on_call},
};

/* False once the request has been refused. */
static bool choose_revision(struct request *request)
{
    json_object *meta = json_get(request->params, "_meta");
    if (!json_get(meta, MCP_META("protocolVersion")))
        return true;
    const char *name = mcp_get_name(meta, MCP_META("protocolVersion"));
    request->revision = mcp_revision_named(name);
    if (name && !request->revision) {
        bool *failed = request->failed;
        json_object *response =
            mcp_new_error(failed, request->id, MCP_UNSUPPORTED_REVISION, "unsupported protocol version");
        json_object *data = json_put_object(failed, json_get(response, "error"), "data");
        put_revisions(failed, data, "supported");
        json_put_text(failed, data, "requested", name);
        send_message(request->server, request->batch, response);
        return false;
    }
    bool has_capabilities = json_object_is_type(json_get(meta, MCP_META("clientCapabilities")), json_type_object);
    if (name && (has_capabilities || !request->revision->is_stateless))
        return true;
    refuse(request, MCP_INVALID_PARAMS, "_meta needs protocolVersion as a string and clientCapabilities as an object");
    return false;
}

static void handle_request(struct request *request, const char *method)
{
    if (find_call(request->server, request->id)) {
        refuse(request, MCP_INVALID_REQUEST, "a call in progress has this id");
        return;
    }
    if (request->params && !json_object_is_type(request->params, json_type_object)) {
        refuse(request, MCP_INVALID_PARAMS, "params must be an object");
        return;
    }
    if (!choose_revision(request))
        return;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (text_equal(methods[i].name, method)) {
            methods[i].handle(request);
            return;
        }
    }
    char message[128];
    text_format(message, sizeof message, "there is no method '%.64s'", method);
    refuse(request, MCP_METHOD_NOT_FOUND, message);
}

static void handle_message(struct mcp_server *server, struct mcp_batch *batch, json_object *value)
{
    struct mcp_message message = mcp_classify(value);
    struct request request = request_new(server, batch, message.id);
    request.params = message.params;
    if (message.kind == MCP_MALFORMED) {
        refuse(&request, MCP_INVALID_REQUEST, message.fault);
    } else if (message.kind == MCP_REQUEST) {
        handle_request(&request, message.method);
    } else if (message.kind == MCP_NOTIFICATION && text_equal(message.method, "notifications/cancelled")) {
        struct mcp_call *call = find_call(server, json_get(message.params, "requestId"));
        if (call)
            mcp_call_cancel(call);
        if (call && !call->is_started)
            mcp_server_finish(server, call);
    }
}

static void handle_batch(struct mcp_server *server, json_object *messages)
{
    struct mcp_batch *batch = malloc(sizeof *batch);
    if (!batch) {
        server->output.failed = true;
        return;
    }
    *batch = (struct mcp_batch){.answers = json_object_new_array(), .holders = 1};
    for (size_t i = 0; i < json_length(messages); i++)
        handle_message(server, batch, json_object_array_get_idx(messages, i));
    release_batch(server, batch);
}

static void handle_line(void *context, const char *line, size_t length)
{
    struct mcp_server *server = context;
    struct request unknown = request_new(server, NULL, NULL);
    auto_json json_object *value = line ? mcp_parse(line, length) : NULL;
    if (!line)
        refuse(&unknown, MCP_INVALID_REQUEST, "the line is longer than 16 MiB");
    else if (!value)
        refuse(&unknown, MCP_PARSE_ERROR, "the line is not JSON in UTF-8, at most 200 levels deep");
    else if (json_length(value) == 0 || !server->agreed->has_batches)
        handle_message(server, NULL, value);
    else if (json_length(value) > MCP_CALL_LIMIT)
        refuse(&unknown, MCP_INVALID_REQUEST, "a batch holds at most 64 messages");
    else
        handle_batch(server, value);
}

struct mcp_server mcp_server_new(const struct mcp_tool *tools, size_t tool_count, const char *instructions)
{
    return (struct mcp_server){.tools = tools,
                               .tool_count = tool_count,
                               .instructions = instructions,
                               .lines = MCP_LINES_EMPTY,
                               .output = BUFFER_UP_TO(MCP_OUTPUT_LIMIT),
                               .agreed = mcp_revision_with_handshake()};
}

void mcp_server_feed(struct mcp_server *server, const char *bytes, size_t length)
{
    mcp_lines_feed(&server->lines, bytes, length, handle_line, server);
}

struct mcp_call *mcp_server_next_call(struct mcp_server *server)
{
    for (size_t i = 0; i < server->call_count; i++) {
        if (!server->calls[i]->is_started) {
            server->calls[i]->is_started = true;
            return server->calls[i];
        }
    }
    return NULL;
}

void mcp_server_report_progress(struct mcp_server *server)
{
    bool *failed = &server->output.failed;
    for (size_t i = 0; i < server->call_count; i++) {
        struct mcp_call *call = server->calls[i];
        if (!call->progress_token || call->is_cancelled)
            continue;
        json_object *message = mcp_new_notification(failed, "notifications/progress");
        json_object *params = json_put_object(failed, message, "params");
        json_put(failed, params, "progressToken", json_object_get(call->progress_token));
        json_put_number(failed, params, "progress", ++call->progress);
        pthread_mutex_lock(&call->lock);
        const char *state = call->is_started ? "running" : "waiting for other calls";
        json_put_text(failed, params, "message", call->status[0] ? call->status : state);
        pthread_mutex_unlock(&call->lock);
        send_message(server, NULL, message);
    }
}

void mcp_server_free(struct mcp_server *server)
{
    for (size_t i = server->call_count; i-- > 0;) {
        mcp_call_cancel(server->calls[i]);
        mcp_server_finish(server, server->calls[i]);
    }
    buffer_free(&server->lines.partial);
    buffer_free(&server->output);
}
