/* The search and execute tools, through which a model reaches all downstream tools. */
#include "base/clock.h"
#include "base/units.h"
#include "code/servers.h"
#include "code/settings.h"
#include "mcp/service/service.h"
#include "policy/config.h"

#define LANGUAGE_PARAMETER                                                                                             \
    {                                                                                                                  \
        "language", MCP_NAME, false, "\"js\", the default, or \"python\"."                                             \
    }

#define NAMES_LIMIT 8192

bool service_add_servers(struct service *service, const char *path, cordon_error **error)
{
    struct policy policy;
    if (!config_resolve(service->config, &(struct call_choices){0}, &service->arena, &policy, error))
        return false;
    bool has_own_time = cordon_config_get(service->config, "timeout") && policy.limits.timeout >= MILLISECOND;
    int64_t usual = (int64_t)code_settings_default().timeout_ms * MILLISECOND;
    bool is_shorter = policy.limits.timeout >= MILLISECOND && policy.limits.timeout < usual;
    int64_t limit = has_own_time || is_shorter ? policy.limits.timeout : usual;
    bool is_cpu_bound = policy.limits.cpu_time >= MILLISECOND && policy.limits.cpu_time < limit;
    limit = is_cpu_bound ? policy.limits.cpu_time : limit;
    const char *milliseconds = arena_format(&service->arena, "%lld", (long long)(limit / MILLISECOND));
    auto_buffer struct buffer names = BUFFER_UP_TO(NAMES_LIMIT);
    service->code = cordon_code_new(service->config, error);
    if (!service->code || !cordon_code_set(service->code, "timeout_ms", milliseconds, error) ||
        !code_add_servers(service->code, path, &policy, &names, error))
        return false;
    char time[UNITS_TEXT_SIZE];
    service->code_facts =
        arena_format(&service->arena, "Servers: %s. A program may take %s; for more, " ASK_USER " %s.",
                     buffer_text(&names), units_format_time(time, limit), is_cpu_bound ? "--cpu-time" : "--timeout");
    return true;
}

static void cancel(void *program)
{
    cordon_program_cancel(program);
}

static void present(struct mcp_call *call, const cordon_result *result)
{
    size_t length = 0;
    const char *value = cordon_result_stdout(result, &length);
    buffer_append(&call->text, value, length);
    const char *logs = cordon_result_stderr(result, &length);
    if (length > 0 && call->text.length > 0)
        buffer_append_text(&call->text, "[log]\n");
    buffer_append(&call->text, logs, length);
    call->is_error = cordon_result_exit_code(result) != 0;
}

static void run_program(const struct service *service, struct mcp_call *call, bool is_search)
{
    const char *language = json_get_text(call->arguments, "language");
    auto_error cordon_error *error = NULL;
    cordon_program *program =
        cordon_program_new(language ? language : "js", json_get_text(call->arguments, "code"), &error);
    cordon_result *result = NULL;
    if (program) {
        cordon_program_set_search(program, is_search);
        mcp_call_on_cancel(call, cancel, program);
        result = cordon_code_run(service->code, program, &error);
        mcp_call_on_cancel(call, NULL, NULL);
    }
    if (result)
        present(call, result);
    else
        call_fail_with(call, error);
    cordon_result_free(result);
    cordon_program_free(program);
}

static void search(void *context, struct mcp_call *call)
{
    run_program(context, call, true);
}

static void execute(void *context, struct mcp_call *call)
{
    run_program(context, call, false);
}

const struct mcp_tool search_tool = {
    .name = "search",
    .description =
        "Finds the tools that execute can call. Give a JavaScript async arrow function; what it returns comes back as "
        "JSON. It sees only cordon.manifest, which is {servers: [{name, tools: [{name, description, input_schema}]}]}. "
        "List names first, then fetch the schemas that you need:\n"
        "async () => cordon.manifest.servers.flatMap(s => s.tools.filter(t => /issue/i.test(t.name + t.description))"
        ".map(t => [s.name, t.name]))",
    .parameters = {{"code", MCP_NAME, true, "async () => ..., or in Python, async def main(): ..."},
                   LANGUAGE_PARAMETER},
    .is_read_only = true,
    .run = search,
};

const struct mcp_tool execute_tool = {
    .name = "execute",
    .description =
        "Runs one program that calls the tools found by search. Give a JavaScript async arrow function; only what it "
        "returns (as JSON) and logs comes back, so chain calls and filter their results inside it. It has no network, "
        "files or packages.\n"
        "- await cordon.callTool(server, tool, args) gives the tool's structured content, else its text parsed as "
        "JSON, else its text. A failure does not throw: it gives {error: true, code, message, retryable, "
        "suggested_fix}.\n"
        "- await cordon.readResource(server, uri)\n"
        "- await cordon.parallel([() => cordon.callTool(...), ...], {concurrency, failFast}) gives {results, errors, "
        "aborted}.\n"
        "- await cordon.stash.put(key, value, {ttl}), .get(key), .delete(key) and .keys() keep values for later "
        "programs; variables do not carry over.\n"
        "- cordon.log(...)\n"
        "Example: async () => { const r = await cordon.callTool(\"calc\", \"add\", {a: 2, b: 3}); return r.error ? "
        "r.message : r; }\n"
        "In Python, define async def main() and use call_tool and read_resource. A program may make 50 calls, 8 at "
        "once, and return 1 MiB. After calling a server of one strict group, it cannot call another such group.",
    .parameters = {{"code", MCP_NAME, true, "async () => ..., or in Python, async def main(): ..."},
                   LANGUAGE_PARAMETER},
    .uses_network = true,
    .run = execute,
};
