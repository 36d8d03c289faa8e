/* A process's stdin. A sender is slowed once STREAM_WINDOW waits for the process to read it. */
#include "base/base64.h"
#include "http/e2b/process.h"

#include <string.h>

struct feeder {
    struct process_call call;
    struct buffer frames; /* taken from the body, since one frame may be larger than its window */
};

static bool is_backed_up(const struct process *process)
{
    return command_backlog(process->command) >= STREAM_WINDOW;
}

/* Replies if it fails. */
static bool write_input(struct http_request *request, struct process *process, json_object *input)
{
    auto_arena struct arena arena = {0};
    const char *kind = process->has_terminal ? "pty" : "stdin";
    const char *encoded = json_get_text(input, kind);
    const char *bytes = encoded ? base64_decode(&arena, encoded) : NULL;
    if (!bytes)
        connect_error(request, "invalid_argument", "the process has %s terminal, so its input goes to %s, in base64",
                      process->has_terminal ? "a" : "no", kind);
    else if (!process->takes_input)
        connect_error(request, "failed_precondition",
                      "the process's stdin is closed; to send it input, start it with stdin=True");
    else if (!command_write(process->command, bytes, strcspn(encoded, "=") * 3 / 4))
        connect_error(request, "resource_exhausted",
                      "more input would wait for the process than the server's --max-buffered");
    else
        return true;
    return false;
}

static void on_close(struct http_request *request)
{
    struct feeder *feeder = request->state;
    process_call_leave(&feeder->call);
    buffer_free(&feeder->frames);
}

static struct feeder *new_feeder(struct http_request *request)
{
    struct feeder *feeder = request->state = arena_alloc(&request->arena, sizeof *feeder);
    if (!feeder) {
        reply_abort(request);
        return NULL;
    }
    *feeder = (struct feeder){.call.request = request, .frames = BUFFER_UP_TO(2 * WHOLE_BODY_LIMIT)};
    request->on_close = on_close;
    return feeder;
}

void process_input_send(struct http_request *request)
{
    struct process *process = process_select(request, request->json);
    if (!process || !write_input(request, process, json_get(request->json, "input")))
        return;
    if (!is_backed_up(process))
        process_reply_done(request);
    else if (new_feeder(request))
        process_call_join(request->state, process, &process->feeders);
}

/* Replies if it fails. */
static bool obey(struct process_call *call, json_object *message)
{
    json_object *start = json_get(message, "start"), *data = json_get(message, "data");
    if (start) {
        process_call_leave(call);
        struct process *process = process_select(call->request, start);
        if (process)
            process_call_join(call, process, &process->feeders);
        return process;
    }
    if (data && !call->process) {
        connect_error(call->request, "not_found", "the process has ended, or no start frame has named one");
        return false;
    }
    return !data || write_input(call->request, call->process, json_get(data, "input"));
}

/* False once it has replied. */
static bool take_frames(struct feeder *feeder)
{
    struct process_call *call = &feeder->call;
    struct http_request *request = call->request;
    while (!call->process || !is_backed_up(call->process)) {
        bool has_ended = request->has_body_ended && request->body.length == 0;
        if (has_ended && feeder->frames.length == 0) {
            connect_stream(request);
            connect_send(request, json_object_new_object());
            connect_end(request);
            return false;
        }
        bool is_bad = false;
        auto_json json_object *message = connect_take_from(&feeder->frames, has_ended, &is_bad);
        if (!message && !is_bad && request->body.length > 0) {
            is_bad = !buffer_append(&feeder->frames, request->body.bytes, request->body.length);
            request_consume(request, request->body.length);
            if (!is_bad)
                continue;
        }
        if (is_bad)
            connect_error(request, "invalid_argument", "a frame is cut short, larger than 4 MiB, or not a JSON object");
        if (!message)
            return !is_bad;
        if (!obey(call, message))
            return false;
    }
    return true;
}

static void on_body(struct http_request *request)
{
    if (!take_frames(request->state))
        process_call_leave(request->state);
}

void process_input_stream(struct http_request *request)
{
    if (new_feeder(request))
        request->on_body = on_body;
}

void feeders_wake(struct process *process, bool has_ended)
{
    if (has_ended)
        process->has_started = false; /* so that no frame selects it again */
    for (struct process_call *call = LIST_FIRST(&process->feeders), *next; call; call = next) {
        next = LIST_NEXT(call, others);
        if (has_ended || !call->request->is_streamed)
            process_call_leave(call);
        if (call->request->is_streamed)
            on_body(call->request);
        else
            process_reply_done(call->request);
    }
}

void process_input_end(struct http_request *request)
{
    struct process *process = process_select(request, request->json);
    if (process && process->has_terminal) {
        connect_error(request, "invalid_argument", "a terminal's input cannot be closed; send it Ctrl-D (0x04)");
    } else if (process) {
        process->takes_input = false;
        command_close_input(process->command);
        process_reply_done(request);
    }
}
