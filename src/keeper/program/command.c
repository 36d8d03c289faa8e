/* One command for one client. A second thread listens to the client meanwhile, and cancels when it has gone. */
#include "keeper/program/keeper.h"
#include "sandbox/request.h"

#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>

struct command_call {
    int connection;
    cordon_request *request;
    atomic_bool is_muted[2];
    sem_t is_ready;
};

static void *listen_to_client(void *context)
{
    struct command_call *call = context;
    auto_frame struct frame frame = {0};
    while (frame_receive(call->connection, &frame, FRAME_LIMIT, NO_DEADLINE)) {
        uint64_t number = frame_number(&frame);
        if (frame.type == KEEPER_SIGNAL)
            cordon_request_signal(call->request, (int)number);
        else if (frame.type == KEEPER_RESIZE)
            cordon_request_resize(call->request, (uint16_t)(number >> 16), (uint16_t)number);
        else if (frame.type == KEEPER_MUTE)
            call->is_muted[number == CORDON_STDERR] = true;
        else if (frame.type == KEEPER_READY)
            sem_post(&call->is_ready);
        else
            cordon_request_cancel(call->request);
    }
    cordon_request_cancel(call->request);
    sem_post(&call->is_ready);
    return NULL;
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
    struct timespec deadline = {.tv_sec = deadline_in(KEEPER_TIMEOUT) / SECOND};
    if (keeper_tell(call->connection, KEEPER_STARTED))
        sem_clockwait(&call->is_ready, CLOCK_MONOTONIC, &deadline);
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
    request->has_timeout = frame_number(frame);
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
    return arena_check(&arena, error) && ((frame_is_whole(frame) && used == frame->fd_count) ||
                                          fail(error, ERROR_PROTOCOL, "the keeper cannot read the command"));
}

static bool send_result(int connection, const cordon_result *result)
{
    size_t lengths[PART_COUNT] = {[PART_CONTENT] = strlen(cordon_result_json(result))};
    const char *parts[PART_COUNT] = {[PART_CONTENT] = cordon_result_json(result)};
    parts[PART_STDOUT] = cordon_result_stdout(result, &lengths[PART_STDOUT]);
    parts[PART_STDERR] = cordon_result_stderr(result, &lengths[PART_STDERR]);
    for (enum part part = 0; part < PART_COUNT; part++)
        if (!keeper_send_part(connection, part, parts[part], lengths[part]))
            return false;
    auto_frame struct frame frame = keeper_frame(KEEPER_DONE);
    frame_add_text(&frame, cordon_result_outcome(result));
    frame_add_number(&frame, (uint64_t)cordon_result_exit_code(result));
    frame_add_number(&frame, cordon_result_truncated(result));
    frame_add_number(&frame, cordon_result_error(result) != NULL);
    if (cordon_result_error(result))
        keeper_add_error(&frame, cordon_result_error(result));
    return keeper_send(connection, &frame, NULL);
}

static void command_call_free(struct command_call *call)
{
    cordon_request_free(call->request);
}

bool serve_run(struct keeper *keeper, int connection, struct frame *frame, cordon_error **error)
{
    __attribute__((cleanup(command_call_free))) struct command_call call = {.connection = connection};
    sem_init(&call.is_ready, 0, 0);
    if (!unpack_request(&call, frame, error))
        return false;
    pthread_t listener;
    if ((errno = pthread_create(&listener, NULL, listen_to_client, &call)) != 0)
        return fail_errno(error, "the keeper cannot start a thread");
    cordon_result *result = cordon_sandbox_run(keeper->sandbox, call.request, error);
    /* Whoever reads the client's output must see its end when the client exits. */
    frame_free(frame);
    bool is_sent = result && send_result(connection, result);
    cordon_result_free(result);
    shutdown(connection, SHUT_RD);
    pthread_join(listener, NULL);
    return is_sent;
}
