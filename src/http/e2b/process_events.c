/*
 * The streams of a process's events. The process runs at the pace of its fastest listener, so one that nobody reads
 * holds up no other; with no listener, output is dropped.
 */
#include "base/base64.h"
#include "base/text.h"
#include "base/units.h"
#include "http/e2b/process.h"
#include "http/program/settings.h"

#include <ctype.h>
#include <signal.h>

#define DEFAULT_KEEPALIVE (90 * SECOND)
/* As for a process that a signal ended. */
#define NO_EXIT_CODE (-1)
#define EXIT_CODE_OF_SIGNAL 128

struct listener {
    struct process_call call;
    bool is_starter;
    uint64_t excess; /* written since its reply was last below STREAM_WINDOW */
    int64_t interval;
    struct timer keepalive, deadline;
};

static struct listener *first_listener(struct process *process)
{
    return (struct listener *)LIST_FIRST(&process->listeners);
}

static struct listener *next_listener(struct listener *listener)
{
    return (struct listener *)LIST_NEXT(&listener->call, others);
}

static struct http_request *dismiss(struct listener *listener)
{
    timer_set(&listener->keepalive, NO_DEADLINE);
    timer_set(&listener->deadline, NO_DEADLINE);
    process_call_leave(&listener->call);
    return listener->call.request;
}

/* Sets *event to the object to fill in. */
static json_object *new_event(bool *failed, const char *kind, json_object **event)
{
    json_object *message = json_object_new_object();
    *event = json_put_object(failed, json_put_object(failed, message, "event"), kind);
    return message;
}

static void send_event(struct listener *listener, json_object *message, bool failed)
{
    connect_send(listener->call.request, failed ? NULL : json_object_get(message));
}

void listeners_pace(struct process *process)
{
    bool is_held = first_listener(process) && !process->is_killed;
    for (struct listener *each = first_listener(process); each; each = next_listener(each))
        is_held &= reply_is_full(each->call.request);
    command_hold_output(process->command, is_held);
}

static void send_keepalive(void *context)
{
    struct listener *listener = context;
    bool failed = false;
    json_object *event;
    auto_json json_object *message = new_event(&failed, "keepalive", &event);
    if (!reply_is_full(listener->call.request))
        send_event(listener, message, failed);
    timer_set(&listener->keepalive, deadline_in(listener->interval));
}

static void send_start(struct listener *listener)
{
    bool failed = false;
    json_object *event;
    auto_json json_object *message = new_event(&failed, "start", &event);
    json_put_number(&failed, event, "pid", command_pid(listener->call.process->command));
    connect_stream(listener->call.request);
    send_event(listener, message, failed);
    timer_set(&listener->keepalive, deadline_in(listener->interval));
}

void listeners_send_start(struct process *process)
{
    for (struct listener *each = first_listener(process); each; each = next_listener(each))
        send_start(each);
}

void listeners_send_output(struct process *process, cordon_stream stream, const char *bytes, size_t length)
{
    if (!first_listener(process))
        return;
    auto_arena struct arena arena = {0};
    const char *name = stream == CORDON_STDOUT ? "stdout" : "stderr";
    const char *encoded = base64_encode_bytes(&arena, bytes, length);
    /* Base64 needs no escapes, and json-c would look at every byte of it. */
    const char *message =
        arena_format(&arena, "{\"event\":{\"data\":{\"%s\":\"%s\"}}}", process->has_terminal ? "pty" : name, encoded);
    for (struct listener *each = first_listener(process), *next; each; each = next) {
        next = next_listener(each);
        each->excess = reply_is_full(each->call.request) ? each->excess + strlen(encoded) : 0;
        /* Half, so that the news still fits. */
        if (each->excess <= settings.max_buffered / 2)
            connect_send_text(each->call.request, arena.failed ? NULL : message);
        else
            connect_error(dismiss(each), "resource_exhausted",
                          "this stream fell too far behind the process's output for the server's --max-buffered");
    }
    listeners_pace(process);
}

static void send_notices(struct process *process)
{
    auto_arena struct arena arena = {0};
    const char *notices = command_notices(process->command);
    const char *program = json_get_text(json_get(process->start, "process"), "cmd");
    if (command_exec_errno(process->command) == ENOENT && text_equal(program, "/bin/bash"))
        notices = "cordon: this sandbox has no /bin/bash, which the SDK runs commands with; add bash to the image, or "
                  "give commands.run another shell, as with shell=[\"/bin/sh\", \"-c\"]\n";
    for (const char *line = notices; *line;) {
        int length = (int)strcspn(line, "\n");
        const char *text = arena_format(&arena, "%.*s%s", length, line, process->has_terminal ? "\r\n" : "\n");
        listeners_send_output(process, CORDON_STDERR, text, strlen(text));
        line += length + (line[length] == '\n');
    }
}

/* The status is worded as Go words it, since clients show it as it is. */
static json_object *describe_end(bool *failed, const cordon_result *result)
{
    const char *outcome = cordon_result_outcome(result);
    int code = cordon_result_exit_code(result);
    bool has_exited = text_equal(outcome, "exited");
    int number = text_equal(outcome, "signaled") ? code - EXIT_CODE_OF_SIGNAL : SIGKILL;
    const char *name = strsignal(number);
    char status[128];
    if (has_exited)
        text_format(status, sizeof status, "exit status %d", code);
    else
        text_format(status, sizeof status, "signal: %c%s", tolower((unsigned char)name[0]), name + 1);

    json_object *event;
    json_object *message = new_event(failed, "end", &event);
    json_put_number(failed, event, "exitCode", has_exited ? code : NO_EXIT_CODE);
    json_put_bool(failed, event, "exited", has_exited);
    json_put_text(failed, event, "status", status);
    if (code != 0)
        json_put_text(failed, event, "error", status);
    return message;
}

static void send_failure(struct http_request *request, const struct process *process, const cordon_error *error)
{
    /* The SDK takes "not_found" to mean the process, so a directory or a user that is not there is a bad argument. */
    if (!process->has_started &&
        (error->code == ERROR_NOT_FOUND || error->number == ENOENT || error->number == ENOTDIR))
        connect_error(request, "invalid_argument", "%s", error->message);
    else
        connect_failure(request, error);
}

void listeners_send_end(struct process *process, const cordon_result *result, const cordon_error *error)
{
    bool failed = false, is_late = result && text_equal(cordon_result_outcome(result), "timeout");
    bool is_evicted =
        command_is_evicted(process->command) && !(result && text_equal(cordon_result_outcome(result), "exited"));
    if (result)
        error = cordon_result_error(result);
    if (result && !is_late && !is_evicted)
        send_notices(process);
    auto_json json_object *message = result ? describe_end(&failed, result) : NULL;
    for (struct listener *listener; (listener = first_listener(process));) {
        struct http_request *request = dismiss(listener);
        if (is_evicted) {
            connect_error(request, "unavailable", "The sandbox was killed or reached its end of life");
        } else if (error) {
            send_failure(request, process, error);
        } else if (is_late && listener->is_starter) {
            connect_error(request, "deadline_exceeded", "the command ran out of time, and was killed");
        } else {
            send_event(listener, message, failed);
            connect_end(request);
        }
    }
}

static void on_drain(struct http_request *request)
{
    const struct listener *listener = request->state;
    if (listener->call.process)
        listeners_pace(listener->call.process);
}

static void on_close(struct http_request *request)
{
    struct listener *listener = request->state;
    struct process *process = listener->call.process;
    dismiss(listener);
    if (process)
        listeners_pace(process);
}

static void on_deadline(void *context)
{
    struct http_request *request = ((struct listener *)context)->call.request;
    connect_error(request, "deadline_exceeded", "the time for listening has passed; the process goes on");
    on_close(request);
}

/* 0 if there is none. */
static int64_t read_duration(struct http_request *request, const char *header, int64_t unit)
{
    const char *text = request_header(request, header);
    uint64_t duration = 0;
    return text && units_parse_number(text, (uint64_t)unit, &duration) && duration < INT64_MAX / 2 ? (int64_t)duration
                                                                                                   : 0;
}

void listeners_add(struct http_request *request, struct process *process)
{
    struct listener *listener = arena_alloc(&request->arena, sizeof *listener);
    if (!listener) {
        reply_abort(request);
        return;
    }
    int64_t interval = read_duration(request, "Keepalive-Ping-Interval", SECOND);
    *listener = (struct listener){.call.request = request,
                                  .is_starter = !process->has_started,
                                  .interval = interval ? (interval < SECOND ? SECOND : interval) : DEFAULT_KEEPALIVE,
                                  .keepalive = {send_keepalive, .context = listener},
                                  .deadline = {on_deadline, .context = listener}};
    request->state = listener;
    request->on_drain = on_drain;
    request->on_close = on_close;
    process_call_join(&listener->call, process, &process->listeners);
    if (listener->is_starter)
        return;
    int64_t timeout = read_duration(request, "Connect-Timeout-Ms", MILLISECOND);
    timer_set(&listener->deadline, timeout ? deadline_in(timeout) : NO_DEADLINE);
    send_start(listener);
    listeners_pace(process);
}
