#include "base/text.h"
#include "keeper/network_call.h"
#include "keeper/program/keeper.h"
#include "sandbox/long_lived.h"

void send_log_line(void *connection, cordon_log_level level, const char *message)
{
    auto_frame struct frame frame = keeper_frame(KEEPER_LOG);
    frame_add_number(&frame, level);
    frame_add_text(&frame, message);
    keeper_send(*(const int *)connection, &frame, NULL);
}

static void keep_line(void *context, cordon_log_level level, const char *message)
{
    struct keeper *keeper = context;
    int starter = KEEPER_STARTER_FD;
    logs_add(&keeper->logs, level, message);
    if (keeper->is_starting)
        send_log_line(&starter, level, message);
}

static void send_progress(void *context, const char *subject, uint64_t done, uint64_t total, bool finished)
{
    const struct keeper *keeper = context;
    auto_frame struct frame frame = keeper_frame(KEEPER_PROGRESS);
    frame_add_text(&frame, subject);
    frame_add_number(&frame, done);
    frame_add_number(&frame, total);
    frame_add_number(&frame, finished);
    if (keeper->is_starting)
        keeper_send(KEEPER_STARTER_FD, &frame, NULL);
}

void connect_log(struct keeper *keeper, cordon_config *config)
{
    cordon_config_set_log(config, keep_line, keeper);
    cordon_config_set_progress(config, send_progress, keeper);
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
static void lend_helper(cordon_sandbox *sandbox, int connection, cordon_error **error)
{
    struct link helper;
    if (!sandbox->calls->take_helper(sandbox, &helper, error))
        return;
    auto_frame struct frame frame = keeper_frame(KEEPER_DONE);
    frame_add_number(&frame, LINK_VERSION);
    frame_add_fd(&frame, helper.fd);
    bool is_clean = keeper_send(connection, &frame, NULL) &&
                    frame_receive(connection, &frame, FRAME_LIMIT, NO_DEADLINE) && frame.type == KEEPER_DONE;
    sandbox->calls->give_helper(sandbox, &helper, is_clean);
}

/* True if the sandbox must stop, because the client that would have asked for that has gone. */
static bool serve_pause_or_snapshot(struct keeper *keeper, int connection, struct frame *frame, cordon_error **error)
{
    cordon_sandbox *sandbox = keeper->sandbox;
    const char *image = frame->type == KEEPER_SNAPSHOT ? frame_text(frame) : NULL;
    bool flag = frame_number(frame) != 0;
    if (!frame_is_whole(frame))
        return fail(error, ERROR_PROTOCOL, "the keeper cannot read the request");
    pthread_mutex_lock(&keeper->pause_lock);
    bool is_done =
        image ? sandbox->calls->snapshot(sandbox, image, flag, error) : sandbox->calls->pause(sandbox, flag, error);
    name_mark_paused(&keeper->name, sandbox_is_paused(sandbox_of(sandbox)));
    pthread_mutex_unlock(&keeper->pause_lock);
    return is_done && !keeper_tell(connection, KEEPER_DONE) && image && flag;
}

static void serve_process_call(cordon_sandbox *sandbox, int connection, struct frame *question, cordon_error **error)
{
    auto_frame struct frame answer = keeper_frame(KEEPER_DONE);
    if (sandbox->calls->ask_processes(sandbox, question, &answer, error))
        keeper_send(connection, &answer, error);
}

static bool admit(struct keeper *keeper, struct frame *frame, cordon_error **error)
{
    if (!check_version(frame, error))
        return false;
    if (!text_equal(frame_text(frame), keeper->id))
        return fail_with_hint(error, ERROR_NOT_FOUND, "attach again to use the new one",
                              "the sandbox %s has stopped, and another has its name", keeper->name.text);
    if (keeper->admitted++ < CALL_LIMIT)
        return true;
    keeper->admitted--;
    return fail_busy(error);
}

bool fail_busy(cordon_error **error)
{
    error_set(error, ERROR_UNAVAILABLE, "the sandbox is serving %d calls already", CALL_LIMIT);
    error_hint(error, "wait for some to end");
    error_mark_retryable(error);
    return false;
}

bool serve_call(struct keeper *keeper, int connection)
{
    auto_error cordon_error *error = NULL;
    auto_frame struct frame frame = {0};
    bool has_asked = peer_is_owner(connection, keeper->namespace_depth, &error) &&
                     frame_receive(connection, &frame, FRAME_LIMIT, deadline_in(KEEPER_TIMEOUT));
    if (has_asked && frame.type == KEEPER_STOP)
        return true;
    bool must_stop = false;
    if (has_asked && admit(keeper, &frame, &error)) {
        if (frame.type == KEEPER_RUN)
            serve_run(keeper, connection, &frame, &error);
        else if (frame.type == KEEPER_NETWORK)
            serve_network_change(keeper->sandbox, connection, &frame, &error);
        else if (frame.type == KEEPER_PROCESSES)
            serve_process_call(keeper->sandbox, connection, &frame, &error);
        else if (frame.type == KEEPER_EXEC_HELPER)
            lend_helper(keeper->sandbox, connection, &error);
        else if (frame.type == KEEPER_PAUSE || frame.type == KEEPER_SNAPSHOT)
            must_stop = serve_pause_or_snapshot(keeper, connection, &frame, &error);
        else
            error_set(&error, ERROR_PROTOCOL, "the keeper knows no request of type %u", frame.type);
        keeper->admitted--;
    }
    if (error)
        send_failure(connection, error);
    return must_stop;
}
