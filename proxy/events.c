#include "proxy/events.h"

#include "base/clock.h"
#include "base/text.h"
#include "proxy/journal.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "wire/frame.h"
#include "wire/proxy_messages.h"

struct entry {
    struct destination destination;
    struct denial denial;
    uint64_t unreported;
};

struct tally {
    struct entry entries[PROXY_ENTRY_LIMIT];
    size_t count;
};

static struct tally allowed, denied;
static uint64_t omitted;

static struct {
    enum obstacle_kind kind;
    struct destination destination;
    size_t secret;
    bool is_unreported;
} obstacles[PROXY_OBSTACLE_LIMIT];
static size_t obstacle_count;
static const char *sandbox_name;
static bool is_followed;

static void flush_tally(int socket, struct tally *tally, uint16_t type, bool is_last);

static void count(struct tally *tally, const struct destination *destination, const struct denial *denial)
{
    for (size_t i = 0; i < tally->count; i++) {
        struct entry *entry = &tally->entries[i];
        if (entry->destination.port == destination->port && text_equal(entry->destination.host, destination->host) &&
            text_equal(entry->denial.reason, denial->reason) && text_equal(entry->denial.hint, denial->hint)) {
            entry->unreported++;
            return;
        }
    }
    if (tally->count < PROXY_ENTRY_LIMIT)
        tally->entries[tally->count++] = (struct entry){*destination, *denial, 1};
    else
        omitted++;
}

void events_allowed(const struct destination *destination)
{
    static const struct denial none;
    count(&allowed, destination, &none);
    journal_note(EVENT_CONNECTION, destination, "", 0);
}

void events_denied(const struct destination *destination, const struct denial *denial)
{
    size_t known = denied.count;
    count(&denied, destination, denial);
    if (is_followed && denied.count > known)
        flush_tally(PROXY_CONTROL_FD, &denied, PROXY_DENIED, false);
    journal_note(EVENT_DENIAL, destination, denial->reason, 0);
}

void events_obstacle(enum obstacle_kind kind, const struct destination *destination, size_t secret)
{
    size_t i = 0;
    while (i < obstacle_count && (obstacles[i].kind != kind || obstacles[i].secret != secret ||
                                  obstacles[i].destination.port != destination->port ||
                                  !text_equal(obstacles[i].destination.host, destination->host)))
        i++;
    if (i == PROXY_OBSTACLE_LIMIT)
        return;
    obstacle_count += i == obstacle_count;
    obstacles[i] = (typeof(*obstacles)){kind, *destination, secret, true};
}

static bool tell(int socket, const struct frame *frame, bool is_last)
{
    return (is_last || loop_can_send(socket)) && frame_send(socket, frame, deadline_in(SECOND));
}

static void flush_tally(int socket, struct tally *tally, uint16_t type, bool is_last)
{
    for (struct entry *entry = tally->entries; entry < tally->entries + tally->count; entry++) {
        if (entry->unreported == 0)
            continue;
        auto_frame struct frame frame = frame_new(type, 0);
        frame_add_text(&frame, entry->destination.host);
        frame_add_number(&frame, entry->destination.port);
        frame_add_number(&frame, entry->unreported);
        frame_add_text(&frame, entry->denial.reason);
        frame_add_text(&frame, entry->denial.hint);
        if (!tell(socket, &frame, is_last))
            return;
        entry->unreported = 0;
    }
}

static void flush_obstacles(int socket, bool is_last)
{
    for (size_t i = 0; i < obstacle_count; i++) {
        if (!obstacles[i].is_unreported)
            continue;
        auto_frame struct frame frame = frame_new(PROXY_OBSTACLE, 0);
        frame_add_number(&frame, obstacles[i].kind);
        frame_add_text(&frame, obstacles[i].destination.host);
        frame_add_number(&frame, obstacles[i].destination.port);
        frame_add_number(&frame, obstacles[i].secret);
        obstacles[i].is_unreported = !tell(socket, &frame, is_last);
    }
}

static void flush_counts(int socket, bool is_last)
{
    flush_obstacles(socket, is_last);
    flush_tally(socket, &denied, PROXY_DENIED, is_last);
    flush_tally(socket, &allowed, PROXY_ALLOWED, is_last);
    if (omitted == 0)
        return;
    auto_frame struct frame frame = frame_new(PROXY_OMITTED, 0);
    frame_add_number(&frame, omitted);
    if (tell(socket, &frame, is_last))
        omitted = 0;
}

void events_flush(int socket, bool is_last)
{
    journal_flush(is_last);
    flush_counts(socket, is_last);
}

bool events_catch_up(int socket)
{
    journal_catch_up();
    flush_counts(socket, true);
    meter_flush(socket, true);
    allowed.count = denied.count = obstacle_count = 0;
    auto_frame struct frame frame = frame_new(PROXY_CAUGHT_UP, 0);
    return tell(socket, &frame, true);
}

void events_serve_owner(const char *name)
{
    sandbox_name = *name ? name : NULL;
    is_followed = true;
}

void denial_explain(const struct destination *destination, const struct denial *denial, char *out, size_t size)
{
    char authority[AUTHORITY_SIZE];
    destination_format(destination, 0, authority);
    char remedy[REMEDY_SIZE];
    denial_remedy(denial->hint, sandbox_name, remedy);
    text_format(out, size, "denied %s: %s%s", authority, denial->reason, remedy);
}
