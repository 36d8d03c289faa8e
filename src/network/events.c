#include "network/events.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "wire/proxy_messages.h"

#define SEND_TIMEOUT (10 * SECOND)
/* What one run can add to the log. Denials past the first are counted; the second stops the run. */
#define DENIAL_LINE_LIMIT 10000
#define LINE_LIMIT 200000

static const char *const kind_names[] = {
    [EVENT_CONNECTION] = "connection",
    [EVENT_DENIAL] = "denial",
    [EVENT_SECRET] = "secret",
    [EVENT_APPROVAL] = "approval",
    [EVENT_SSH_SIGNATURE] = "ssh_signature",
    [EVENT_SSH_REFUSAL] = "ssh_refusal",
};

bool network_events_subscribe(const struct network_events *events, int control, cordon_error **error)
{
    const struct log *log = events->log;
    if (!events->audit && !log->on_approval)
        return true;
    auto_frame struct frame frame = frame_new(PROXY_WATCH, 0);
    frame_add_number(&frame, events->audit != NULL);
    frame_add_number(&frame, log->on_approval ? (uint64_t)log->approval_timeout : 0);
    return frame_send(control, &frame, deadline_in(SEND_TIMEOUT)) ||
           fail_errno(error, "cannot ask cordon-proxy for its events");
}

bool network_events_record(struct network_events *events, struct frame *frame, cordon_error **error)
{
    uint64_t kind = frame_number(frame);
    const char *host = frame_text(frame);
    uint16_t port = (uint16_t)frame_number(frame);
    uint32_t count = (uint32_t)frame_number(frame);
    const char *reason = frame_text(frame);
    uint64_t number = frame_number(frame);
    if (!frame_is_whole(frame) || !events->audit || kind >= COUNT_OF(kind_names) ||
        (kind == EVENT_SECRET && number >= events->secrets->count))
        return fail(error, ERROR_PROTOCOL, "cordon-proxy sent a malformed event");

    if (kind == EVENT_DENIAL && ++events->denial_lines > DENIAL_LINE_LIMIT) {
        events->omitted_denials += count;
        return true;
    }
    struct audit_event event = audit_begin(events->audit, kind_names[kind]);
    if (kind == EVENT_SSH_SIGNATURE || kind == EVENT_SSH_REFUSAL) {
        json_put_text(&event.failed, event.fields, kind == EVENT_SSH_SIGNATURE ? "key" : "request", reason);
    } else {
        json_put_text(&event.failed, event.fields, "host", host);
        json_put_number(&event.failed, event.fields, "port", port);
    }
    if (kind == EVENT_DENIAL)
        json_put_text(&event.failed, event.fields, "reason", reason);
    if (kind == EVENT_SECRET)
        json_put_text(&event.failed, event.fields, "name", events->secrets->items[number].variable);
    if (kind == EVENT_APPROVAL)
        json_put_bool(&event.failed, event.fields, "approved", number != 0);
    else
        json_put_number(&event.failed, event.fields, "count", count);
    return audit_record(events->audit, &event, error) &&
           (++events->lines != LINE_LIMIT ||
            fail_with_hint(error, ERROR_EXCEEDED, "split the work into several runs",
                           "the command made %d network events, the most that one run may record", LINE_LIMIT));
}

static void *ask(void *argument)
{
    const struct network_events *events = argument;
    auto_frame struct frame frame = frame_new(PROXY_ANSWER, events->question);
    frame_add_number(&frame, events->log->on_approval(events->log->approval_context, events->host, events->port));
    /*
     * The run's thread sends on this socket too, but the kernel queues a small frame in one piece.
     * An answer that does not arrive is a refusal, once the proxy has waited long enough.
     */
    frame_send(events->control, &frame, deadline_in(SEND_TIMEOUT));
    return NULL;
}

bool network_events_ask(struct network_events *events, struct frame *frame, int control, cordon_error **error)
{
    /* The proxy asks only when it has the last answer, so this does not wait. */
    network_events_settle(events);
    events->control = control;
    events->question = frame->id;
    bool fits = text_format(events->host, sizeof events->host, "%s", frame_text(frame));
    events->port = (uint16_t)frame_number(frame);
    if (!fits || !frame_is_whole(frame) || !events->log->on_approval)
        return fail(error, ERROR_PROTOCOL, "cordon-proxy sent a malformed question");

    events->is_asking = thread_start(&events->thread, ask, events);
    return events->is_asking ||
           fail(error, ERROR_SYSTEM, "cannot start a thread for the approval callback: %s", text_of_errno(errno));
}

void network_events_settle(struct network_events *events)
{
    if (events->is_asking)
        pthread_join(events->thread, NULL);
    events->is_asking = false;
}

bool network_events_finish(struct network_events *events, cordon_error **error)
{
    if (events->omitted_denials == 0)
        return true;
    struct audit_event event = audit_begin(events->audit, "omitted");
    json_put_number(&event.failed, event.fields, "denials", (int64_t)events->omitted_denials);
    events->omitted_denials = 0;
    return audit_record(events->audit, &event, error);
}
