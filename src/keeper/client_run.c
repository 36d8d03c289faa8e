/*
 * One command, by way of a keeper. Output goes from the keeper straight to the caller's descriptors. Input is passed
 * on from here, so that it is read only while the caller runs. The command ends when the connection does.
 */
#include "keeper/client.h"
#include "sandbox/input.h"
#include "sandbox/result.h"

#include <fcntl.h>
#include <string.h>

#define LOGGED_LIMIT 256

struct call {
    cordon_request *request;
    int connection;
    struct input input;
    int input_end; /* the keeper's end, kept open so that no write raises SIGPIPE */
    struct answer answer;
    bool is_muted[2];
    bool has_cancelled;
    struct arena arena;
    struct strings logged;
};

static void call_free(struct call *call)
{
    close_fd(&call->connection);
    close_fd(&call->input_end);
    input_close(&call->input);
    answer_free(&call->answer);
    arena_free(&call->arena);
}

static void pack_request(struct frame *frame, const cordon_request *request)
{
    frame_add_strings(frame, &request->argv);
    frame_add_strings(frame, &request->choices.env);
    frame_add_text(frame, request->choices.directory ? request->choices.directory : "");
    frame_add_number(frame, request->has_timeout);
    frame_add_number(frame, (uint64_t)request->timeout);
    frame_add_number(frame, request->has_terminal);
    frame_add_number(frame, request->terminal_size);
    frame_add_number(frame, request->on_output != NULL);
    frame_add_number(frame, request->on_start != NULL);
    for (size_t i = 0; i < 2; i++) {
        frame_add_number(frame, request->output_fds[i] >= 0);
        if (request->output_fds[i] >= 0)
            frame_add_fd(frame, request->output_fds[i]);
    }
}

static bool begin(struct call *call, const struct client *client, cordon_error **error)
{
    const struct call_choices *choices = &call->request->choices;
    if (call->request->is_wasm)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use cordon_run",
                              "a WebAssembly module needs a sandbox of its own");
    if (choices->workspace || choices->policy || choices->is_build)
        return fail(error, ERROR_INVALID, "a sandbox keeps the workspace and the policy that it was started with");
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    call->input_end = ends[0];
    if (!input_open_plain(&call->input, ends[1], call->request, error))
        return false;
    auto_frame struct frame frame = client_frame(client, KEEPER_RUN);
    frame_add_fd(&frame, call->input_end);
    pack_request(&frame, call->request);
    frame_add_number(&frame, call->request->is_cancelled);
    call->connection = client_call(client, &frame, error);
    return call->connection >= 0;
}

static void tell_number(const struct call *call, enum keeper_message type, uint64_t number)
{
    auto_frame struct frame frame = keeper_frame(type);
    frame_add_number(&frame, number);
    keeper_send(call->connection, &frame, NULL);
}

static void forward_changes(struct call *call)
{
    cordon_request *request = call->request;
    uint64_t signals = request_take_signals(request);
    for (uint64_t number = 1; signals; number++, signals >>= 1)
        if (signals & 1)
            tell_number(call, KEEPER_SIGNAL, number);
    if (atomic_exchange(&request->is_resized, false))
        tell_number(call, KEEPER_RESIZE, request->terminal_size);
    if (request->is_cancelled && !call->has_cancelled)
        call->has_cancelled = keeper_tell(call->connection, KEEPER_CANCEL);
}

static void deliver_output(struct call *call)
{
    const cordon_request *request = call->request;
    cordon_stream stream = frame_number(&call->answer.frame) == CORDON_STDERR ? CORDON_STDERR : CORDON_STDOUT;
    bool *is_muted = &call->is_muted[stream == CORDON_STDERR];
    size_t length = 0;
    const char *bytes = frame_bytes(&call->answer.frame, &length);
    if (*is_muted || !request->on_output || request->on_output(request->output_context, stream, bytes, length))
        return;
    *is_muted = true;
    tell_number(call, KEEPER_MUTE, stream);
}

static void pass_on_line(void *context, cordon_log_level level, const char *line)
{
    struct call *call = context;
    if (level != CORDON_LOG_DEBUG && call->logged.count < LOGGED_LIMIT)
        strings_add(&call->arena, &call->logged, line);
    log_line(&call->request->log, level, "%s", line);
}

/* What the keeper noticed between commands, or on a thread of the sandbox's own, is only in the report. */
static void log_other_notices(struct call *call, const struct buffer *report)
{
    if (!call->request->log.callback || strstr(buffer_text(report), "\"notices\":[]"))
        return;
    auto_json json_object *document = json_parse(buffer_text(report), report->length);
    json_object *notices = json_get(document, "notices");
    for (size_t i = 0; i < json_length(notices); i++) {
        const char *line = json_object_get_string(json_object_array_get_idx(notices, i));
        if (line && !strings_contain(&call->logged, line))
            log_notice(&call->request->log, "%s", line);
    }
}

static bool follow(struct call *call, cordon_error **error)
{
    const cordon_request *request = call->request;
    const struct log log = {.callback = pass_on_line, .context = call};
    for (int64_t deadline = NO_DEADLINE; call->answer.frame.type != KEEPER_DONE;) {
        struct pollfd watched[] = {{.fd = call->connection, .events = POLLIN},
                                   {.fd = request->wake_fd, .events = POLLIN},
                                   input_awaited(&call->input)};
        if (request->is_cancelled && deadline == NO_DEADLINE)
            deadline = deadline_in(KEEPER_TIMEOUT);
        int count = poll(watched, COUNT_OF(watched), deadline_timeout(deadline));
        if (count < 0 && errno != EINTR)
            return fail_errno(error, "cannot wait for the command");
        if (count == 0)
            return fail(error, ERROR_CANCELLED, "the command was cancelled, but the sandbox's keeper does not answer");
        if (watched[1].revents)
            forward_changes(call);
        if (watched[2].revents)
            input_step(&call->input);
        if (!watched[0].revents)
            continue;
        if (!keeper_receive(call->connection, &call->answer, &log, deadline_in(KEEPER_TIMEOUT), error))
            return false;
        if (call->answer.frame.type == KEEPER_OUTPUT)
            deliver_output(call);
        if (call->answer.frame.type == KEEPER_STARTED && request->on_start) {
            request->on_start(request->start_context);
            keeper_tell(call->connection, KEEPER_READY);
        }
    }
    return true;
}

cordon_result *client_run(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    __attribute__((cleanup(call_free))) struct call call = {
        .request = request, .connection = -1, .input = {.pipe = -1}, .input_end = -1, .answer = answer_new()};
    request_set_running(request, true);
    bool has_ended = request_check(request, error) && begin(&call, client, error) && follow(&call, error);
    request_set_running(request, false);
    if (!has_ended)
        return NULL;
    log_other_notices(&call, &call.answer.parts[PART_CONTENT]);
    struct frame *frame = &call.answer.frame;
    struct result_parts parts = {.streams = &call.answer.parts[PART_STDOUT],
                                 .json = buffer_text(&call.answer.parts[PART_CONTENT])};
    parts.outcome = frame_text(frame);
    parts.exit_code = (int)frame_number(frame);
    parts.truncated = frame_number(frame);
    if (frame_number(frame))
        keeper_take_error(frame, &parts.error);
    return result_assemble(&parts, error);
}
