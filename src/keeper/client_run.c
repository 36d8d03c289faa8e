/*
 * One command, by way of a keeper. The command ends when the connection does. Input is passed on from here, so that it
 * is read only while the caller runs. The keeper writes straight to the caller's files and terminals, but never holds
 * one of its pipes, whose reader would wait for as long as a suspended keeper does.
 */
#include "base/text.h"
#include "keeper/client.h"
#include "sandbox/input.h"
#include "sandbox/output.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Once the command should have ended, a keeper that is silent for this long, though asked, is given up. */
#define SILENCE_LIMIT (5 * SECOND)

/* Keeps a running command's output from holding up signals and input. */
#define RELAY_CHUNK_LIMIT 32

struct call {
    cordon_exec handle;
    const struct client *client;
    cordon_request *request;
    int connection;
    struct input input;
    int input_end;          /* the keeper's end, kept open so that no write raises SIGPIPE */
    cordon_request relayed; /* only its descriptors for output */
    struct output outputs[2];
    struct answer answer;
    cordon_result *result;
    bool is_muted[2];
    bool has_cancelled;
    int64_t ask_at, give_up_at;
    cordon_error *error;
};

static void pack_request(struct frame *frame, const cordon_request *request, const int output_fds[2])
{
    frame_add_strings(frame, &request->argv);
    frame_add_strings(frame, &request->choices.env);
    frame_add_text(frame, request->choices.directory ? request->choices.directory : "");
    enum timeout_effect effect = request->only_shortens ? TIMEOUT_SHORTENS : TIMEOUT_REPLACES;
    frame_add_number(frame, request->has_timeout ? effect : TIMEOUT_ABSENT);
    frame_add_number(frame, (uint64_t)request->timeout);
    frame_add_number(frame, request->has_terminal);
    frame_add_number(frame, request->terminal_size);
    frame_add_number(frame, request->on_output != NULL);
    frame_add_number(frame, request->on_start != NULL);
    for (size_t i = 0; i < 2; i++) {
        frame_add_number(frame, output_fds[i] >= 0);
        if (output_fds[i] >= 0)
            frame_add_fd(frame, output_fds[i]);
    }
}

/* Replaces *fd, a pipe or socket of the caller's, with a pipe that leads there. *made is for the caller to close. */
static bool relay_output(struct call *call, size_t index, int *fd, int *made, cordon_error **error)
{
    struct stat status;
    int ends[2];
    if (*fd < 0 || fstat(*fd, &status) != 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return true;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    call->relayed.output_fds[index] = *fd;
    *fd = *made = ends[1];
    return output_open(&call->outputs[index], index ? CORDON_STDERR : CORDON_STDOUT, ends[0], &call->relayed, 0, error);
}

static bool begin(struct call *call, cordon_error **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    call->input_end = ends[0];
    int output_fds[2] = {call->request->output_fds[0], call->request->output_fds[1]};
    auto_close int stdout_end = -1;
    auto_close int stderr_end = -1;
    if (!input_open_plain(&call->input, ends[1], call->request, error) ||
        !relay_output(call, 0, &output_fds[0], &stdout_end, error) ||
        !relay_output(call, 1, &output_fds[1], &stderr_end, error))
        return false;
    auto_frame struct frame frame = client_frame(call->client, KEEPER_RUN);
    frame_add_fd(&frame, call->input_end);
    pack_request(&frame, call->request, output_fds);
    frame_add_number(&frame, call->request->is_cancelled);
    /* Last, and only if there is one: a keeper that knows no users then refuses this request, and takes all others. */
    if (call->request->choices.user)
        frame_add_text(&frame, call->request->choices.user);
    call->connection = client_call(call->client, &frame, error);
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
    if (request->is_cancelled || request->last_signal)
        call->ask_at = clock_now();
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

static int64_t list_awaited(cordon_exec *handle, struct pollfd awaited[EXEC_FD_LIMIT])
{
    const struct call *call = (const struct call *)handle;
    awaited[1] = (struct pollfd){.fd = call->request->wake_fd, .events = POLLIN};
    awaited[3] = output_awaited(&call->outputs[0]);
    awaited[4] = output_awaited(&call->outputs[1]);
    if (call->result)
        return NO_DEADLINE;
    awaited[0] = (struct pollfd){.fd = call->connection, .events = POLLIN};
    awaited[2] = input_awaited(&call->input);
    return call->give_up_at != NO_DEADLINE ? call->give_up_at : call->ask_at;
}

static bool hear_keeper(struct call *call)
{
    const cordon_request *request = call->request;
    if (!keeper_receive(call->connection, &call->answer, &request->log, deadline_in(KEEPER_TIMEOUT), &call->error))
        return false;
    if (call->give_up_at != NO_DEADLINE)
        call->ask_at = deadline_in(SECOND);
    call->give_up_at = NO_DEADLINE;
    if (call->answer.frame.type == KEEPER_OUTPUT)
        deliver_output(call);
    if (call->answer.frame.type == KEEPER_STARTED && request->on_start) {
        request->on_start(request->start_context);
        keeper_tell(call->connection, KEEPER_READY);
    }
    return call->answer.frame.type != KEEPER_DONE || (call->result = keeper_take_result(&call->answer, &call->error));
}

/* A slow reader can keep a call going long after its time-out, so only the keeper's silence ends it. */
static bool check_keeper(struct call *call)
{
    if (call->give_up_at == NO_DEADLINE && clock_now() >= call->ask_at) {
        tell_number(call, KEEPER_SIGNAL, 0);
        call->give_up_at = deadline_in(SILENCE_LIMIT);
    }
    return clock_now() < call->give_up_at ||
           fail_with_hint(&call->error, call->request->is_cancelled ? ERROR_CANCELLED : ERROR_UNAVAILABLE,
                          "if it is suspended, send SIGCONT to the pid that 'cordon ls' shows",
                          "the sandbox's keeper does not answer, so the command was given up");
}

/*
 * Passes on what the pipes hold. True if a slow reader has yet to take some of it. The keeper closes its ends before
 * it sends the result, so after the result the pipes are emptied, however small the pieces that the reader takes.
 */
static bool relay(struct call *call)
{
    bool is_stalled = false;
    for (struct output *output = call->outputs; output < call->outputs + 2; output++) {
        for (size_t chunks = 0;
             (call->result || chunks < RELAY_CHUNK_LIMIT) && output_step(output) && !output->is_stalled; chunks++)
            continue;
        is_stalled |= output->pipe >= 0 && output->is_stalled;
    }
    return is_stalled;
}

/* Output comes first, so that the notices at a command's end follow its last lines. */
static void step(cordon_exec *handle, const struct pollfd ready[EXEC_FD_LIMIT])
{
    struct call *call = (struct call *)handle;
    bool is_stalled = (call->result || ready[3].revents || ready[4].revents) && relay(call);
    if (call->result && is_stalled && ready[1].revents &&
        (request_take_signals(call->request) || call->request->is_cancelled))
        error_set(&call->error, ERROR_CANCELLED,
                  "the command has ended, but the wait for its output's reader was cancelled");
    if (!call->result) {
        if (ready[1].revents)
            forward_changes(call);
        if (ready[2].revents)
            input_step(&call->input);
        handle->is_done = !(ready[0].revents ? hear_keeper(call) : check_keeper(call));
    }
    if (call->result)
        handle->is_done = !relay(call) || call->error || text_equal(cordon_result_outcome(call->result), "cancelled");
}

static cordon_result *finish(cordon_exec *handle, cordon_error **error)
{
    struct call *call = (struct call *)handle;
    while (!handle->is_done)
        exec_wait(handle, NULL);
    request_set_running(call->request, false);
    cordon_result *result = call->error ? NULL : take(call->result);
    cordon_result_free(call->result);
    output_close(&call->outputs[0]);
    output_close(&call->outputs[1]);
    client_explain(call->client, &call->error);
    error_move(error, &call->error);
    close_fd(&call->connection);
    close_fd(&call->input_end);
    input_close(&call->input);
    answer_free(&call->answer);
    free(call);
    return result;
}

cordon_exec *client_exec(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error)
{
    static const struct exec_calls calls = {list_awaited, step, finish};
    struct call *call = malloc(sizeof *call);
    if (!call) {
        error_set_no_memory(error);
        return NULL;
    }
    *call = (struct call){.handle = {&calls, .poller = NO_POLLER},
                          .client = (const struct client *)sandbox,
                          .request = request,
                          .connection = -1,
                          .input = {.pipe = -1},
                          .input_end = -1,
                          .outputs = {NO_OUTPUT, NO_OUTPUT},
                          .answer = answer_new(),
                          .ask_at = request->timeout > 0 ? deadline_in(request->timeout) : NO_DEADLINE,
                          .give_up_at = NO_DEADLINE};
    request_set_running(request, true);
    if (begin(call, &call->error))
        return &call->handle;
    call->handle.is_done = true;
    finish(&call->handle, error);
    return NULL;
}
