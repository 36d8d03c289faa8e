#include "base/text.h"
#include "keeper/program/keeper.h"
#include "sandbox/handle.h"

static _Thread_local int log_connection = -1;

void direct_log_to(int connection)
{
    log_connection = connection;
}

static void send_log_line(void *context, cordon_log_level level, const char *message)
{
    (void)context;
    auto_frame struct frame frame = keeper_frame(KEEPER_LOG);
    frame_add_number(&frame, level);
    frame_add_text(&frame, message);
    if (log_connection >= 0)
        keeper_send(log_connection, &frame, NULL);
}

static void send_progress(void *context, const char *subject, uint64_t done, uint64_t total, bool finished)
{
    (void)context;
    auto_frame struct frame frame = keeper_frame(KEEPER_PROGRESS);
    frame_add_text(&frame, subject);
    frame_add_number(&frame, done);
    frame_add_number(&frame, total);
    frame_add_number(&frame, finished);
    if (log_connection >= 0)
        keeper_send(log_connection, &frame, NULL);
}

void connect_log(cordon_config *config)
{
    cordon_config_set_log(config, send_log_line, NULL);
    cordon_config_set_progress(config, send_progress, NULL);
}

void send_failure(int connection, const cordon_error *error)
{
    auto_frame struct frame frame = keeper_frame(KEEPER_FAILED);
    keeper_add_error(&frame, error);
    keeper_send(connection, &frame, NULL);
}

bool check_version(const struct frame *frame, cordon_error **error)
{
    return frame->id == KEEPER_VERSION ||
           fail_with_hint(error, ERROR_UNSUPPORTED, "stop the sandbox and start it again, with one version of cordon",
                          "the keeper speaks protocol %d, and this cordon %u", KEEPER_VERSION, frame->id);
}

/* The client moves the files itself, with its own paths and umask. The sandbox is not idle meanwhile. */
static bool lend_helper(cordon_sandbox *sandbox, int connection, cordon_error **error)
{
    struct link helper;
    if (!sandbox->calls->take_helper(sandbox, &helper, error))
        return false;
    auto_frame struct frame frame = keeper_frame(KEEPER_DONE);
    frame_add_fd(&frame, helper.fd);
    bool is_clean = keeper_send(connection, &frame, NULL) &&
                    frame_receive(connection, &frame, FRAME_LIMIT, NO_DEADLINE) && frame.type == KEEPER_DONE;
    sandbox->calls->give_helper(sandbox, &helper, is_clean);
    return true;
}

static bool dispatch(struct keeper *keeper, int connection, struct frame *frame, cordon_error **error)
{
    if (!check_version(frame, error))
        return false;
    if (!text_equal(frame_text(frame), keeper->id))
        return fail_with_hint(error, ERROR_NOT_FOUND, "attach again to use the new one",
                              "the sandbox %s has stopped, and another has its name", keeper->name.text);
    switch (frame->type) {
    case KEEPER_RUN:
        return serve_run(keeper, connection, frame, error);
    case KEEPER_EXEC_HELPER:
        return lend_helper(keeper->sandbox, connection, error);
    default:
        return fail(error, ERROR_PROTOCOL, "the keeper knows no request of type %u", frame->type);
    }
}

bool serve_call(struct keeper *keeper, int connection)
{
    auto_error cordon_error *error = NULL;
    auto_frame struct frame frame = {0};
    if (peer_is_owner(connection, keeper->namespace_depth, &error) &&
        frame_receive(connection, &frame, FRAME_LIMIT, deadline_in(KEEPER_TIMEOUT))) {
        if (frame.type == KEEPER_STOP)
            return true;
        direct_log_to(connection);
        dispatch(keeper, connection, &frame, &error);
    }
    if (error)
        send_failure(connection, error);
    return false;
}
