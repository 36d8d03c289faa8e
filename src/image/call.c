#include "image/call.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/helper.h"
#include "base/text.h"
#include "wire/frame.h"

#include <poll.h>
#include <sys/socket.h>

#define MESSAGE_LIMIT 16384
#define MESSAGE_TIMEOUT (60 * SECOND)

bool image_call_start(struct image_call *call, const struct image_request *request, cordon_error **error)
{
    *call = NO_IMAGE_CALL;
    auto_arena struct arena arena = {0};
    const char *program = helper_find(&arena, IMAGE_PROGRAM, error);
    if (!program)
        return false;
    struct strings argv = {0};
    list_add(&arena, &argv, program);
    for (const char *const *word = request->words; *word; word++)
        list_add(&arena, &argv, *word);
    if (!arena_check(&arena, error))
        return false;

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return fail_errno(error, "cannot start " IMAGE_PROGRAM);
    auto_close int far_end = pair[1];
    call->socket = pair[0];
    const int fds[] = {-1, -1, -1, far_end, request->data, request->folder};
    const char *const *environment = request->caller ? request->caller->environment.items : NULL;
    if (process_start(&call->process, argv.items, environment, fds, COUNT_OF(fds), error))
        return true;
    close_fd(&call->socket);
    return false;
}

static void pass_on(struct frame *frame, const struct log *log)
{
    if (frame->type == IMAGE_LOG) {
        cordon_log_level level = (cordon_log_level)frame_number(frame);
        log_line(log, level, "%s", frame_text(frame));
    } else {
        const char *subject = frame_text(frame);
        uint64_t done = frame_number(frame);
        uint64_t total = frame_number(frame);
        log_progress(log, subject, done, total, frame_number(frame) != 0);
    }
}

static bool take_failure(struct frame *frame, cordon_error **error)
{
    uint64_t code = frame_number(frame);
    bool is_retryable = frame_number(frame) != 0;
    int number = (int)frame_number(frame);
    auto_error cordon_error *failed = NULL;
    error_set(&failed, code <= ERROR_EXCEEDED ? (enum error_code)code : ERROR_PROTOCOL, "%s", frame_text(frame));
    const char *hint = frame_text(frame);
    if (hint[0])
        error_hint(&failed, "%s", hint);
    if (number == ENOSPC || number == EDQUOT)
        error_hint(&failed, "free some space, with `cordon image rm` for one, or set XDG_STATE_HOME to a larger disk");
    if (is_retryable)
        error_mark_retryable(&failed);
    if (number && failed->code != ERROR_NO_MEMORY)
        failed->number = number;
    error_move(error, &failed);
    return false;
}

static bool await_answer(struct image_call *call, const struct log *log, int cancel_fd, cordon_error **error)
{
    for (;;) {
        auto_frame struct frame frame = {0};
        if (!fd_wait(call->socket, POLLIN, cancel_fd, NO_DEADLINE))
            return errno == ECANCELED ? fail(error, ERROR_CANCELLED, "cancelled while waiting for an image")
                                      : fail_errno(error, "cannot wait for " IMAGE_PROGRAM);
        if (!frame_receive(call->socket, &frame, MESSAGE_LIMIT, deadline_in(MESSAGE_TIMEOUT)))
            return fail_with_hint(error, ERROR_PROTOCOL, "check that libarchive is installed and that memory is free",
                                  IMAGE_PROGRAM " ended without an answer");
        if (frame.type == IMAGE_FAILED)
            return take_failure(&frame, error);
        if (frame.type == IMAGE_DONE) {
            text_format(call->digest, sizeof call->digest, "%s", frame_text(&frame));
            call->size = frame_number(&frame);
            return frame_is_whole(&frame) || fail(error, ERROR_PROTOCOL, IMAGE_PROGRAM " gave a malformed answer");
        }
        if (log)
            pass_on(&frame, log);
    }
}

bool image_call_finish(struct image_call *call, const struct log *log, int cancel_fd, cordon_error **error)
{
    bool is_done = await_answer(call, log, cancel_fd, error);
    image_call_abandon(call);
    return is_done;
}

void image_call_abandon(struct image_call *call)
{
    process_finish(&call->process, clock_now());
    close_fd(&call->socket);
}

bool image_call(const struct image_request *request, const struct log *log, int cancel_fd, cordon_error **error)
{
    struct image_call call;
    return image_call_start(&call, request, error) && image_call_finish(&call, log, cancel_fd, error);
}
