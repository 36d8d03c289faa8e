#include "code/servers.h"

#include "base/text.h"
#include "base/thread.h"
#include "code/code.h"
#include "code/handles.h"
#include "code/servers_file.h"
#include "mcp/client.h"
#include "mcp/result.h"
#include "policy/config.h"

struct server {
    const struct mcp_endpoint *endpoint;
    struct mcp_client client;
    cordon_error *error;
};

struct servers {
    struct arena arena;
    struct mcp_endpoints endpoints;
    struct server each[MCP_ENDPOINT_LIMIT];
};

static bool is_abandoned(const void *call)
{
    return cordon_call_is_abandoned(call);
}

static void forward(struct server *server, cordon_call *call, bool is_resource)
{
    bool failed = false;
    const char *name = cordon_call_name(call);
    auto_json json_object *params = json_object_new_object();
    json_put_text(&failed, params, is_resource ? "uri" : "name", name);
    struct mcp_exchange exchange = {.is_abandoned = is_abandoned, .context = call};
    if (!is_resource) {
        const char *text = cordon_call_arguments(call);
        auto_json json_object *arguments = mcp_parse(text, strlen(text));
        if (!json_object_is_type(arguments, json_type_object) && text[0] && !text_equal(text, "null")) {
            cordon_call_fail(call, "TOOL_ERROR", "the arguments of an MCP tool must be an object");
            return;
        }
        json_put(&failed, params, "arguments", arguments ? take(arguments) : json_object_new_object());
        exchange.schema = json_get(json_get(server->client.tools, name), "inputSchema");
    }
    if (failed)
        mcp_exchange_fail(&exchange, MCP_NO_MEMORY, "was not called: out of memory");
    else
        mcp_client_request(&server->client, is_resource ? "resources/read" : "tools/call", params, &exchange);

    auto_arena struct arena arena = {0};
    struct mcp_result result = mcp_result_of(&arena, server->endpoint, &exchange, is_resource);
    if (result.code)
        cordon_call_fail(call, result.code, result.text);
    else
        cordon_call_answer(call, result.text);
    json_object_put(exchange.response);
}

static void call_tool(void *server, cordon_call *call)
{
    forward(server, call, false);
}

static void read_resource(void *server, cordon_call *call)
{
    forward(server, call, true);
}

static void *start(void *context)
{
    struct server *server = context;
    mcp_client_start(&server->client, server->endpoint, &server->error);
    return NULL;
}

static void *stop(void *context)
{
    struct server *server = context;
    mcp_client_stop(&server->client);
    error_clear(&server->error);
    return NULL;
}

/* Runs in parallel, so that it takes only as long as the slowest server. */
static void for_each_server(struct servers *servers, void *(*action)(void *))
{
    pthread_t threads[MCP_ENDPOINT_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < servers->endpoints.count; i++) {
        servers->each[i].endpoint = &servers->endpoints.items[i];
        if (thread_start(&threads[count], action, &servers->each[i]))
            count++;
        else
            action(&servers->each[i]);
    }
    while (count > 0)
        pthread_join(threads[--count], NULL);
}

static void release(void *context)
{
    struct servers *servers = context;
    for_each_server(servers, stop);
    arena_free(&servers->arena);
    free(servers);
}

static bool offer(cordon_code *code, struct server *server, cordon_error **error)
{
    const struct mcp_endpoint *endpoint = server->endpoint;
    /* The group comes first, so that no failure leaves a tool outside it. */
    if (!cordon_code_add_resources(code, endpoint->name, read_resource, server, error) ||
        (endpoint->group && !cordon_code_set_group(code, endpoint->name, endpoint->group, endpoint->is_strict, error)))
        return false;
    json_object_iter tool;
    json_object_object_foreachC(server->client.tools, tool)
    {
        const char *description = json_get_text(tool.val, "description");
        json_object *schema = json_get(tool.val, "inputSchema");
        if (!cordon_code_add_tool(code, endpoint->name, tool.key, description ? description : "",
                                  json_object_is_type(schema, json_type_object) ? json_text(schema) : "{}", call_tool,
                                  server, error))
            return false;
    }
    return true;
}

bool code_add_servers(cordon_code *code, const char *path, const struct policy *policy, struct buffer *names,
                      cordon_error **error)
{
    if (!code || !path || !path[0])
        return fail(error, ERROR_INVALID, "no servers file is named");
    struct servers *servers = calloc(1, sizeof *servers);
    if (!servers)
        return fail_no_memory(error);
    const struct caller caller = config_caller(code->worker_config, &servers->arena);
    if (!servers_file_read(&servers->arena, &caller, path, policy, &servers->endpoints, error)) {
        release(servers);
        return false;
    }
    for_each_server(servers, start);
    for (struct server *server = servers->each; server < servers->each + servers->endpoints.count; server++) {
        if (server->error) {
            error_prefix(&server->error, "%s: server '%s'", path, server->endpoint->name);
            error_move(error, &server->error);
            release(servers);
            return false;
        }
    }
    code_own(code, release, servers);
    for (struct server *server = servers->each; server < servers->each + servers->endpoints.count; server++) {
        if (!offer(code, server, error)) {
            error_prefix(error, "%s: server '%s'", path, server->endpoint->name);
            return false;
        }
        if (names)
            buffer_format(names, "%s%s", names->length ? ", " : "", server->endpoint->name);
    }
    return true;
}

bool cordon_code_add_servers(cordon_code *code, const char *path, cordon_error **error)
{
    return code_add_servers(code, path, NULL, NULL, error);
}
