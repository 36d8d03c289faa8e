#include "keeper/protocol.h"

#include "base/text.h"
#include "report/result.h"

#define PIECE_SIZE ((size_t)1 << 20)

struct answer answer_new(void)
{
    struct answer answer = {0};
    for (size_t i = 0; i < PART_COUNT; i++)
        answer.parts[i] = BUFFER_UP_TO(KEEPER_PART_LIMIT);
    return answer;
}

void answer_free(struct answer *answer)
{
    frame_free(&answer->frame);
    for (size_t i = 0; i < PART_COUNT; i++)
        buffer_free(&answer->parts[i]);
}

struct frame keeper_frame(enum keeper_message type)
{
    return frame_new((uint16_t)type, KEEPER_VERSION);
}

/* A keeper that hangs up has said why, so that is left for the next receive to find. */
bool keeper_send(int socket, const struct frame *frame, cordon_error **error)
{
    if (frame->payload.failed)
        return fail_with_hint(error, ERROR_INVALID, "pass large input through stdin or a file",
                              "the request takes more than 16 MiB");
    return frame_send(socket, frame, deadline_in(KEEPER_TIMEOUT)) || errno == EPIPE ||
           fail_errno(error, "cannot write to the sandbox's keeper");
}

bool keeper_tell(int socket, enum keeper_message type)
{
    auto_frame struct frame frame = keeper_frame(type);
    return frame_send(socket, &frame, deadline_in(KEEPER_TIMEOUT));
}

static bool send_part(int socket, enum part part, const char *bytes, size_t length)
{
    for (size_t start = 0; start < length; start += PIECE_SIZE) {
        auto_frame struct frame frame = keeper_frame(KEEPER_PART);
        frame_add_number(&frame, part);
        frame_add_bytes(&frame, bytes + start, length - start < PIECE_SIZE ? length - start : PIECE_SIZE);
        if (!frame_send(socket, &frame, deadline_in(KEEPER_TIMEOUT)))
            return false;
    }
    return true;
}

void keeper_add_error(struct frame *frame, const cordon_error *error)
{
    frame_add_number(frame, error->code);
    frame_add_number(frame, error->retryable);
    frame_add_number(frame, error->attempts);
    frame_add_number(frame, (uint64_t)cordon_error_errno(error));
    frame_add_text(frame, error->message);
    frame_add_text(frame, error->hint);
}

static void keeper_take_error(struct frame *frame, cordon_error **error)
{
    uint64_t code = frame_number(frame);
    bool is_retryable = frame_number(frame);
    unsigned attempts = (unsigned)frame_number(frame);
    int number = (int)frame_number(frame);
    cordon_error *taken = NULL;
    error_set(&taken, code <= ERROR_EXCEEDED ? (enum error_code)code : ERROR_PROTOCOL, "%s", frame_text(frame));
    error_hint(&taken, "%s", frame_text(frame));
    error_set_attempts(&taken, attempts);
    if (taken->code != ERROR_NO_MEMORY)
        taken->number = number;
    if (is_retryable)
        error_mark_retryable(&taken);
    error_move(error, &taken);
}

bool keeper_send_result(int socket, const cordon_result *result)
{
    size_t lengths[PART_COUNT] = {[PART_CONTENT] = strlen(cordon_result_json(result))};
    const char *parts[PART_COUNT] = {[PART_CONTENT] = cordon_result_json(result)};
    parts[PART_STDOUT] = cordon_result_stdout(result, &lengths[PART_STDOUT]);
    parts[PART_STDERR] = cordon_result_stderr(result, &lengths[PART_STDERR]);
    for (enum part part = 0; part < PART_COUNT; part++)
        if (!send_part(socket, part, parts[part], lengths[part]))
            return false;
    auto_frame struct frame frame = keeper_frame(KEEPER_DONE);
    frame_add_text(&frame, cordon_result_outcome(result));
    frame_add_number(&frame, (uint64_t)cordon_result_exit_code(result));
    frame_add_number(&frame, cordon_result_truncated(result));
    frame_add_number(&frame, cordon_result_error(result) != NULL);
    if (cordon_result_error(result))
        keeper_add_error(&frame, cordon_result_error(result));
    return keeper_send(socket, &frame, NULL);
}

cordon_result *keeper_take_result(struct answer *answer, cordon_error **error)
{
    struct frame *frame = &answer->frame;
    struct result_parts parts = {.streams = &answer->parts[PART_STDOUT],
                                 .json = buffer_text(&answer->parts[PART_CONTENT])};
    parts.outcome = frame_text(frame);
    parts.exit_code = (int)frame_number(frame);
    parts.truncated = frame_number(frame);
    if (frame_number(frame))
        keeper_take_error(frame, &parts.error);
    return result_assemble(&parts, error);
}

static bool take_part(struct answer *answer, cordon_error **error)
{
    uint64_t part = frame_number(&answer->frame);
    size_t length = 0;
    const char *bytes = frame_bytes(&answer->frame, &length);
    return (part < PART_COUNT && buffer_append(&answer->parts[part], bytes, length)) ||
           fail(error, ERROR_NO_MEMORY, "what passes through a keeper at once must fit in memory, and in 1 GiB");
}

static void take_progress(struct frame *frame, const struct log *log)
{
    const char *subject = frame_text(frame);
    uint64_t done = frame_number(frame);
    uint64_t total = frame_number(frame);
    log_progress(log, subject, done, total, frame_number(frame));
}

bool keeper_receive(int socket, struct answer *answer, const struct log *log, int64_t deadline, cordon_error **error)
{
    struct frame *frame = &answer->frame;
    if (!frame_receive(socket, frame, FRAME_LIMIT, deadline)) {
        if (errno != EPIPE)
            return fail_errno(error, "the sandbox's keeper does not answer");
        (void)fail_with_hint(error, ERROR_PROTOCOL, "see 'cordon ls', and start it again",
                             "the sandbox's keeper has gone");
        error_set_cause(error, CAUSE_NO_KEEPER);
        return false;
    }
    if (frame->type == KEEPER_FAILED) {
        keeper_take_error(frame, error);
        return false;
    }
    if (frame->type == KEEPER_LOG) {
        cordon_log_level level = (cordon_log_level)frame_number(frame);
        log_line(log, level, "%s", frame_text(frame));
    }
    if (frame->type == KEEPER_PROGRESS)
        take_progress(frame, log);
    return frame->type != KEEPER_PART || take_part(answer, error);
}

bool keeper_await(int socket, struct answer *answer, const struct log *log, int64_t deadline, cordon_error **error)
{
    while (keeper_receive(socket, answer, log, deadline, error))
        if (answer->frame.type == KEEPER_DONE)
            return true;
    return false;
}
