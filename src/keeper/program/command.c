/* One command for one client, who is heard between the command's steps. The command is cancelled when the client goes.
 */
#include "base/fd.h"
#include "base/text.h"
#include "keeper/program/keeper.h"
#include "sandbox/handle.h"
#include "sandbox/request.h"

struct command_call {
    int connection;
    cordon_request *request;
    bool is_muted[2];
    bool is_ready, has_gone;
};

static void hear_client(struct command_call *call)
{
    auto_frame struct frame frame = {0};
    call->has_gone = !frame_receive(call->connection, &frame, FRAME_LIMIT, deadline_in(KEEPER_TIMEOUT));
    uint64_t number = frame_number(&frame);
    if (call->has_gone || frame.type == KEEPER_CANCEL)
        cordon_request_cancel(call->request);
    else if (frame.type == KEEPER_SIGNAL && number == 0)
        keeper_tell(call->connection, KEEPER_ALIVE);
    else if (frame.type == KEEPER_SIGNAL)
        cordon_request_signal(call->request, (int)number);
    else if (frame.type == KEEPER_RESIZE)
        cordon_request_resize(call->request, (uint16_t)(number >> 16), (uint16_t)number);
    else if (frame.type == KEEPER_MUTE)
        call->is_muted[number == CORDON_STDERR] = true;
    else if (frame.type == KEEPER_READY)
        call->is_ready = true;
}

/* A slow client slows its command, as a slow callback does. cordon-init keeps the time-out meanwhile. */
static bool send_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    struct command_call *call = context;
    auto_frame struct frame frame = keeper_frame(KEEPER_OUTPUT);
    frame_add_number(&frame, stream);
    frame_add_bytes(&frame, bytes, length);
    return !call->is_muted[stream == CORDON_STDERR] && frame_send(call->connection, &frame, NO_DEADLINE);
}

/* Output goes straight to the client's descriptors, so it waits until the client has prepared its terminal. */
static void send_start(void *context)
{
    struct command_call *call = context;
    int64_t deadline = deadline_in(KEEPER_TIMEOUT);
    keeper_tell(call->connection, KEEPER_STARTED);
    while (!call->is_ready && !call->has_gone && fd_wait(call->connection, POLLIN, -1, deadline))
        hear_client(call);
}

/* The descriptors stay the frame's. */
static bool unpack_request(struct command_call *call, struct frame *frame, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings argv = {0};
    frame_strings(frame, &arena, &argv);
    cordon_request *request = arena_check(&arena, error) ? cordon_request_new(argv.items, error) : NULL;
    if (!(call->request = request))
        return false;
    struct strings env = {0};
    frame_strings(frame, &arena, &env);
    list_each (assignment, &env)
        cordon_request_add_env(request, *assignment);
    const char *directory = frame_text(frame);
    cordon_request_set_directory(request, directory[0] ? directory : NULL);
    uint64_t effect = frame_number(frame);
    request->has_timeout = effect != TIMEOUT_ABSENT;
    request->only_shortens = effect == TIMEOUT_SHORTENS;
    request->timeout = (int64_t)frame_number(frame);
    request->has_terminal = frame_number(frame);
    request->terminal_size = (uint32_t)frame_number(frame);
    if (frame_number(frame))
        cordon_request_set_output_callback(request, send_output, call);
    if (frame_number(frame))
        cordon_request_set_start_callback(request, send_start, call);
    size_t used = 1;
    request->stdin_fd = frame->fds[0];
    for (size_t i = 0; i < 2; i++)
        if (frame_number(frame))
            request->output_fds[i] = frame->fds[used++];
    if (frame_number(frame))
        cordon_request_cancel(request);
    if (!frame_is_whole(frame))
        cordon_request_set_user(request, frame_text(frame));
    return arena_check(&arena, error) && ((frame_is_whole(frame) && used == frame->fd_count) ||
                                          fail(error, ERROR_PROTOCOL, "the keeper cannot read the command"));
}

void serve_run(struct keeper *keeper, int connection, struct frame *frame, cordon_error **error)
{
    struct command_call call = {.connection = connection};
    cordon_exec *exec = NULL;
    if (unpack_request(&call, frame, error)) {
        call.request->notice_log = (struct log){send_log_line, .context = &call.connection};
        exec = cordon_sandbox_exec(keeper->sandbox, call.request, error);
    }
    while (exec && !exec->is_done) {
        struct pollfd client = {.fd = call.has_gone ? -1 : connection, .events = POLLIN};
        exec_wait(exec, &client);
        if (client.revents)
            hear_client(&call);
    }
    cordon_result *result = cordon_exec_finish(exec, error);
    /* Whoever reads the client's output must see its end when the client exits. */
    frame_free(frame);
    if (result && cordon_result_error(result))
        logs_add(&keeper->logs, CORDON_LOG_WARNING, cordon_result_error(result)->message);
    /* A client that seems to have gone and still hears this was cut off by the keeper. */
    if (result && call.has_gone && text_equal(cordon_result_outcome(result), "cancelled"))
        send_log_line(&connection, CORDON_LOG_NOTICE,
                      "the command was cancelled, because the sandbox is being stopped");
    if (result)
        keeper_send_result(connection, result);
    cordon_result_free(result);
    cordon_request_free(call.request);
}
