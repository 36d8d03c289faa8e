/* cordon's tools over MCP, on one long-lived sandbox. */
#include "mcp/service/service.h"

#include "mcp/stream.h"
#include "sandbox/long_lived.h"

static bool has_stage(const struct service *service)
{
    return service->stage != NULL;
}

static bool has_code(const struct service *service)
{
    return service->code != NULL;
}

static const struct {
    const struct mcp_tool *tool;
    bool (*is_offered)(const struct service *service); /* NULL: always */
    bool describes_policy;                             /* many clients never show the server's instructions */
    bool is_downstream;                                /* its reach is that of the servers, not the policy's */
} offers[] = {
    {.tool = &run_tool, .describes_policy = true},
    {.tool = &read_tool},
    {.tool = &write_tool},
    {.tool = &start_tool},
    {.tool = &output_tool},
    {.tool = &kill_tool},
    {.tool = &diff_tool, .is_offered = has_stage},
    {.tool = &search_tool, .is_offered = has_code, .is_downstream = true},
    {.tool = &execute_tool, .is_offered = has_code, .is_downstream = true},
};

void call_fail_with(struct mcp_call *call, const cordon_error *error)
{
    const char *hint = cordon_error_hint(error);
    mcp_call_fail(call, "%s%s%s", cordon_error_message(error), hint[0] ? "; " : "", hint);
}

static void run_in_sandbox(void *service, struct mcp_call *call)
{
    if (!service_begin_call(service, call))
        return;
    for (size_t i = 0; i < COUNT_OF(offers); i++)
        if (offers[i].tool->name == call->tool->name)
            offers[i].tool->run(service, call);
    service_end_call(service, call);
}

static void service_free(struct service *service)
{
    cordon_sandbox_close(service->sandbox);
    sandbox_pool_free(service->pool);
    buffer_free(&service->end_text);
    error_clear(&service->lost_work);
    cordon_code_free(service->code);
    json_object_put(service->plan);
    arena_free(&service->arena);
}

static bool load_plan(struct service *service, cordon_error **error)
{
    cordon_manager *manager = cordon_manager_new(service->config, error);
    cordon_answer *answer = manager ? cordon_explain(manager, NULL, error) : NULL;
    cordon_manager_free(manager);
    if (!answer)
        return false;
    service->plan = json_tokener_parse(cordon_answer_json(answer));
    cordon_answer_free(answer);
    return service->plan || fail_no_memory(error);
}

bool cordon_mcp_serve(const cordon_config *config, int input_fd, int output_fd, int stop_fd, cordon_error **error)
{
    return cordon_mcp_serve_with_servers(config, NULL, input_fd, output_fd, stop_fd, error);
}

bool cordon_mcp_serve_with_servers(const cordon_config *config, const char *servers_path, int input_fd, int output_fd,
                                   int stop_fd, cordon_error **error)
{
    if (!config || input_fd < 0 || output_fd < 0)
        return fail(error, ERROR_INVALID, "an MCP server needs a configuration and two descriptors");
    __attribute__((cleanup(service_free))) struct service service = {.config = config,
                                                                     .stage = cordon_config_get(config, "stage"),
                                                                     .jobs.lock = PTHREAD_MUTEX_INITIALIZER,
                                                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                                                     .changed = PTHREAD_COND_INITIALIZER};
    if (!load_plan(&service, error))
        return false;
    service.sandbox = cordon_sandbox_open(config, error);
    if (!service.sandbox || !sandbox_pool_new(&service.pool, config, error))
        return false;
    sandbox_pool_fill(service.pool, &(struct order){config, .is_long_lived = true});

    const char *instructions = service_describe_policy(&service);
    if (servers_path && !service_add_servers(&service, servers_path, error))
        return false;
    struct mcp_tool tools[COUNT_OF(offers)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        if (offers[i].is_offered && !offers[i].is_offered(&service))
            continue;
        struct mcp_tool *tool = &tools[count++];
        *tool = *offers[i].tool;
        tool->context = &service;
        tool->uses_network &= service.has_network || offers[i].is_downstream;
        if (offers[i].is_downstream)
            tool->description = arena_format(&service.arena, "%s\n\n%s", tool->description, service.code_facts);
        else
            tool->run = run_in_sandbox;
        if (offers[i].describes_policy)
            tool->description = arena_format(&service.arena, "%s\n\n%s", tool->description, instructions);
    }
    if (!arena_check(&service.arena, error))
        return false;
    __attribute__((cleanup(mcp_server_free))) struct mcp_server server = mcp_server_new(tools, count, instructions);
    auto_error cordon_error *stream_error = NULL;
    bool has_served = mcp_serve_stream(&server, input_fd, output_fd, stop_fd, &stream_error);
    /* Lost work matters more than a broken stream, so its error comes first. */
    bool is_clean = service_shut_down(&service, error);
    error_move(error, &stream_error);
    return has_served && is_clean;
}
