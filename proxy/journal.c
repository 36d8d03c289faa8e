/*
 * The first events of each second are sent as they happen. Later ones wait for the second's end, and repeats among
 * them become a count. When no more can wait, the proxy itself waits for the manager: it never drops an event.
 */
#include "proxy/journal.h"

#include "base/clock.h"
#include "base/text.h"
#include "proxy/loop.h"
#include "wire/frame.h"

#define PROMPT_LIMIT 100
#define WAITING_LIMIT 256
#define MANAGER_TIMEOUT (60 * SECOND)

struct event {
    enum proxy_event kind;
    struct destination destination;
    char reason[DENIAL_TEXT_SIZE];
    uint64_t number;
    uint32_t count;
};

static bool is_kept;
static struct event waiting[WAITING_LIMIT]; /* a ring */
static size_t first, waiting_count, noted_this_second;

void journal_start(void)
{
    is_kept = true;
}

bool journal_is_kept(void)
{
    return is_kept;
}

static void send_waiting(bool may_block)
{
    for (; waiting_count > 0; waiting_count--, first = (first + 1) % WAITING_LIMIT) {
        if (!may_block && !loop_can_send(PROXY_CONTROL_FD))
            return;
        const struct event *event = &waiting[first];
        auto_frame struct frame frame = frame_new(PROXY_EVENT, 0);
        frame_add_number(&frame, event->kind);
        frame_add_text(&frame, event->destination.host);
        frame_add_number(&frame, event->destination.port);
        frame_add_number(&frame, event->count);
        frame_add_text(&frame, event->reason);
        frame_add_number(&frame, event->number);
        /* Traffic that cannot be recorded must not go on. The manager fails the run. */
        if (!frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT)))
            _exit(1);
    }
}

void journal_note(enum proxy_event kind, const struct destination *destination, const char *reason, uint64_t number)
{
    if (!is_kept)
        return;
    for (size_t i = 0; i < waiting_count; i++) {
        struct event *event = &waiting[(first + i) % WAITING_LIMIT];
        if (event->kind == kind && event->number == number && event->destination.port == destination->port &&
            text_equal(event->destination.host, destination->host) && text_equal(event->reason, reason) &&
            event->count < UINT32_MAX) {
            event->count++;
            return;
        }
    }
    if (waiting_count == WAITING_LIMIT)
        send_waiting(true);
    struct event *added = &waiting[(first + waiting_count++) % WAITING_LIMIT];
    *added = (struct event){.kind = kind, .destination = *destination, .number = number, .count = 1};
    text_format(added->reason, sizeof added->reason, "%s", reason);
    if (noted_this_second++ < PROMPT_LIMIT)
        send_waiting(false);
}

void journal_flush(bool is_last)
{
    noted_this_second = 0;
    send_waiting(is_last);
    if (!is_last || !is_kept)
        return;
    auto_frame struct frame frame = frame_new(PROXY_EVENTS_END, 0);
    frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT));
}

void journal_catch_up(void)
{
    send_waiting(true);
}
