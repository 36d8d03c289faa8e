#include "base/text.h"
#include "mcp/service/service.h"
#include "report/result.h"
#include "sandbox/request.h"

#define ADVICE_LIMIT ((size_t)1 << 20)
/* Only the sandbox knows whether it has bash. Without --norc, bash reads ~/.bashrc if its stdin is a socket. */
#define BASH_OR_SH "command -v bash >/dev/null && exec bash --norc -c -- \"$1\"; exec /bin/sh -c -- \"$1\""

static void cancel_request(void *request)
{
    cordon_request_cancel(request);
}

static bool show_last_line(void *call, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream;
    while (length > 0 && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    size_t start = length;
    while (start > 0 && bytes[start - 1] != '\n' && bytes[start - 1] != '\r')
        start--;
    if (start < length)
        mcp_call_set_status(call, bytes + start, length - start);
    return true;
}

/* A call may shorten the policy's time-out, but not lengthen it. */
static double choose_timeout(const struct service *service, double asked)
{
    double longest = service->timeout > 0 ? service->timeout : LONGEST_SECONDS;
    if (asked <= 0)
        return service->timeout;
    return asked < longest ? asked : longest;
}

static bool network_needs_flag(json_object *network)
{
    json_object *denied = json_get(network, "denied");
    for (size_t i = 0; i < json_length(denied); i++)
        if (json_get_text(json_object_array_get_idx(denied, i), "hint"))
            return true;
    return json_get_text(network, "capped") != NULL;
}

static void advise(const struct service *service, const cordon_result *result, json_object *report, double asked,
                   struct buffer *advice)
{
    json_object *notices = json_get(report, "notices");
    for (size_t i = 0; i < json_length(notices); i++)
        buffer_format(advice, "cordon: %s\n", json_object_get_string(json_object_array_get_idx(notices, i)));
    if (text_equal(cordon_result_outcome(result), "timeout") && service->timeout > 0 && asked > service->timeout)
        buffer_append_text(advice, "cordon: 'timeout' cannot go past the server's own limit\n");
    if (result_suggests_flag(result) || network_needs_flag(json_get(report, "network")))
        buffer_append_text(advice, ASK_FOR_FLAG);
}

static void present(const struct service *service, struct mcp_call *call, const cordon_result *result, double asked)
{
    struct buffer *text = &call->text;
    size_t length = 0;
    const char *output = cordon_result_output(result, &length);
    buffer_append(text, output, length);
    call->structured = text->failed ? NULL : json_tokener_parse(cordon_result_json(result));
    if (!call->structured) {
        text->failed = true;
        return;
    }
    auto_buffer struct buffer advice = BUFFER_UP_TO(ADVICE_LIMIT);
    const cordon_error *error = cordon_result_error(result);
    if (error)
        buffer_format(&advice, "cordon: %s; %s\n", cordon_error_message(error), cordon_error_hint(error));
    advise(service, result, call->structured, asked, &advice);
    /* Some clients show the model only the structured content. */
    json_put_text(&text->failed, call->structured, "advice", advice.length ? buffer_text(&advice) : NULL);

    const char *outcome = cordon_result_outcome(result);
    bool has_exited = text_equal(outcome, "exited");
    call->is_error = !has_exited || cordon_result_exit_code(result) != 0;
    if (length > 0 && output[length - 1] != '\n' && (call->is_error || advice.length > 0))
        buffer_append_text(text, "\n");
    if (call->is_error || length == 0)
        buffer_format(text, "[exit code %d%s%s]\n", cordon_result_exit_code(result), has_exited ? "" : ": ",
                      has_exited ? "" : outcome);
    buffer_append_text(text, buffer_text(&advice));
}

cordon_request *call_new_request(struct mcp_call *call)
{
    auto_error cordon_error *error = NULL;
    const char *argv[] = {"/bin/sh", "-c", BASH_OR_SH, "sh", json_get_text(call->arguments, "command"), NULL};
    cordon_request *request = cordon_request_new(argv, &error);
    if (!request) {
        call_fail_with(call, error);
        return NULL;
    }
    const char *directory = json_get_text(call->arguments, "cwd");
    if (directory)
        cordon_request_set_directory(request, directory);
    json_object *input = json_get(call->arguments, "stdin");
    if (input)
        cordon_request_set_stdin(request, json_object_get_string(input), (size_t)json_object_get_string_len(input));
    return request;
}

static void run(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    auto_error cordon_error *error = NULL;
    cordon_request *request = call_new_request(call);
    if (!request)
        return;
    double asked = json_object_get_double(json_get(call->arguments, "timeout"));
    cordon_request_set_timeout(request, choose_timeout(service, asked));
    if (asked > 0 && (service->timeout <= 0 || asked < service->timeout))
        request->timeout_name = "'timeout'";
    cordon_request_set_output_callback(request, show_last_line, call);

    mcp_call_on_cancel(call, cancel_request, request);
    cordon_result *result = cordon_sandbox_run(service->sandbox, request, &error);
    mcp_call_on_cancel(call, NULL, NULL);
    if (result)
        present(service, call, result, asked);
    else
        call_fail_with(call, error);
    cordon_result_free(result);
    cordon_request_free(request);
}

const struct mcp_tool run_tool = {
    .name = "run",
    .description = "Runs a shell line, and returns its output and exit code. Each call gets a new shell, so cd and "
                   "variables do not carry over; files and background processes do. For a server or a long job, "
                   "use start_command. Long output keeps its start and its end.",
    .parameters = {{"command", MCP_NAME, true, COMMAND_WORDS},
                   {"timeout", MCP_SECONDS, false, "Seconds. The server's time limit is the default and the most."},
                   {"cwd", MCP_NAME, false, CWD_WORDS},
                   {"stdin", MCP_TEXT, false, STDIN_WORDS}},
    .uses_network = true,
    .run = run,
};
