#include "init/reply.h"

#include <sys/socket.h>

void reply(struct init *init, const struct frame *frame)
{
    if (!frame_send(init->link, frame, deadline_in(FRAME_TIMEOUT)))
        shutdown(init->link, SHUT_RDWR);
}

static void send_failure(struct init *init, uint32_t id, int number, const char *what, const char *hint,
                         enum error_cause cause)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FAILED, id);
    frame_add_number(&frame, (uint64_t)number);
    frame_add_text(&frame, what);
    frame_add_text(&frame, hint);
    frame_add_number(&frame, cause);
    reply(init, &frame);
}

void reply_failure(struct init *init, uint32_t id, int number, const char *what)
{
    send_failure(init, id, number, what, "", CAUSE_OTHER);
}

void reply_refusal(struct init *init, uint32_t id, const cordon_error *error)
{
    send_failure(init, id, error->retryable ? error->number : 0, error->message, error->hint, error->cause);
}
