#include "wire/bridge.h"

#include "base/clock.h"
#include "wire/channel.h"
#include "wire/frame.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define WORD sizeof(uint32_t)
#define RECORD_HEADER (3 * WORD)
#define RECORD_LIMIT (FRAME_LIMIT + 256)
#define STREAM_BUFFER_LIMIT (3 * FRAME_LIMIT)
#define HELD_LIMIT 256
#define LINK_TIMEOUT (30 * SECOND)
#define HELPER_TIMEOUT (2 * SECOND) /* one that stalls within a frame blocks the bridge, and is cut off */
#define BEAT_INTERVAL (10 * SECOND)
#define RESIZE_INTERVAL_MILLISECONDS 100

/*
 * On a local link, a command's output is in its pipes before its exit is reported. To keep that order, a frame from
 * the sandbox is held until the channels that were opened under the same id have delivered their data. Another frame
 * with that id from the manager, such as a kill, releases it.
 */
struct held {
    uint32_t link, id;
    bool is_end; /* the end of an exec helper's link, which follows all of its frames */
    struct buffer record;
};

struct bridge {
    int link;
    const struct carrier *carrier;
    struct channels channels;
    struct buffer in;
    bool more_is_waiting;
    struct held held[HELD_LIMIT];
    size_t held_count;
    int64_t patience; /* 0: there are no heartbeats */
    int64_t last_heard, next_beat;
    bool fell_silent;
};

static uint64_t owner_of(uint32_t link, uint32_t id)
{
    return (uint64_t)link << 32 | id;
}

static bool is_awaited(const struct bridge *bridge, const struct held *held)
{
    for (const struct channel *each = bridge->channels.slots; each < bridge->channels.slots + CHANNEL_LIMIT; each++)
        if (each->id && each->credited < each->barrier &&
            (held->is_end ? each->owner >> 32 == held->link : each->owner == owner_of(held->link, held->id)))
            return true;
    return false;
}

static void release_frames(struct bridge *bridge)
{
    size_t kept = 0;
    for (struct held *held = bridge->held; held < bridge->held + bridge->held_count; held++) {
        if (is_awaited(bridge, held)) {
            bridge->held[kept++] = *held;
            continue;
        }
        record_append(&bridge->channels.out, held->is_end ? RECORD_END : RECORD_FRAME, held->link, held->record.bytes,
                      held->record.length);
        buffer_free(&held->record);
    }
    bridge->held_count = kept;
}

static void set_barriers(struct bridge *bridge, uint64_t owner, bool raised)
{
    for (struct channel *each = bridge->channels.slots; each < bridge->channels.slots + CHANNEL_LIMIT; each++) {
        if (!owner || !each->id || each->owner != owner)
            continue;
        each->barrier = 0;
        if (raised)
            channel_mark(each);
    }
}

static bool forward_frame(struct bridge *bridge, uint32_t link, int fd)
{
    auto_frame struct frame frame = {0};
    if (!frame_receive(fd, &frame, FRAME_LIMIT, deadline_in(link ? HELPER_TIMEOUT : LINK_TIMEOUT)))
        return false;
    /* A frame that opens channels must be ahead of their data, so it never waits. */
    set_barriers(bridge, owner_of(link, frame.id), bridge->channels.folder < 0 && frame.fd_count == 0);
    /* Past the limit on channels, the frame goes without its descriptors, which fails that request alone. */
    size_t count = bridge->channels.count + frame.fd_count <= CHANNEL_LIMIT ? frame.fd_count : 0;
    auto_buffer struct buffer record = BUFFER_UP_TO(RECORD_LIMIT);
    word_append(&record, frame.id);
    word_append(&record, frame.type);
    word_append(&record, (uint32_t)count);
    /* A command's streams may all be one terminal, which two channels would each read a part of. */
    const struct channel *terminal = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct channel *channel = terminal;
        if (!terminal || !isatty(frame.fds[i]))
            channel = channel_adopt(&bridge->channels, &frame.fds[i], owner_of(link, frame.id));
        if (!channel)
            return false;
        terminal = channel->kind == CHANNEL_TERMINAL ? channel : terminal;
        word_append(&record, channel->kind);
        word_append(&record, channel->id);
    }
    if (!buffer_append(&record, buffer_text(&frame.payload), frame.payload.length))
        return false;
    bridge->held[bridge->held_count++] = (struct held){link, frame.id, .record = record};
    record = BUFFER_UP_TO(0);
    release_frames(bridge);
    return true;
}

static void serve_helper(struct bridge *bridge, struct channel *helper)
{
    if (bridge->held_count + 1 >= HELD_LIMIT || forward_frame(bridge, helper->id, helper->fd))
        return;
    helper->reads = false;
    bridge->held[bridge->held_count++] = (struct held){helper->id, .is_end = true};
}

static bool deliver_frame(struct bridge *bridge, uint32_t link, const char *bytes, size_t length)
{
    size_t count = length < 3 * WORD ? SIZE_MAX : word_at(bytes + 2 * WORD);
    if (count > FRAME_FD_LIMIT || length < (3 + 2 * count) * WORD)
        return false;
    auto_frame struct frame frame = frame_new((uint16_t)word_at(bytes + WORD), word_at(bytes));
    frame.owns_fds = true;
    const char *at = bytes + 3 * WORD;
    for (size_t i = 0; i < count; i++, at += 2 * WORD) {
        size_t first = 0;
        while (word_at(bytes + (4 + 2 * first) * WORD) != word_at(at + WORD))
            first++;
        int fd = first < i ? fcntl(frame.fds[first], F_DUPFD_CLOEXEC, 0)
                           : channel_stand_in(&bridge->channels, word_at(at + WORD), word_at(at));
        if (fd < 0)
            return false;
        frame_add_fd(&frame, fd);
    }
    buffer_append(&frame.payload, at, (size_t)(bytes + length - at));
    set_barriers(bridge, owner_of(link, frame.id), false);
    if (!link)
        return frame_send(bridge->link, &frame, deadline_in(LINK_TIMEOUT));
    const struct channel *helper = channel_find(&bridge->channels, link);
    if (!helper || helper->kind != CHANNEL_LINK)
        return !helper;
    /* After EPIPE the socket stays open, since the frames that the exec helper sent before it ended are unread. */
    if (!frame_send(helper->fd, &frame, deadline_in(HELPER_TIMEOUT)) && errno != EPIPE)
        shutdown(helper->fd, SHUT_RDWR);
    return true;
}

static bool receive(struct bridge *bridge)
{
    struct buffer *in = &bridge->in;
    size_t before = in->length;
    int outcome = bridge->carrier->receive(bridge->carrier->context, in);
    if (in->length > before)
        bridge->last_heard = clock_now();
    bridge->more_is_waiting = outcome > 0;
    size_t used = 0;
    while (in->length - used >= RECORD_HEADER) {
        const char *header = in->bytes + used;
        uint32_t type = word_at(header);
        uint32_t id = word_at(header + WORD);
        size_t length = word_at(header + 2 * WORD);
        if (length > RECORD_LIMIT)
            return false;
        if (in->length - used - RECORD_HEADER < length)
            break;
        if (type == RECORD_FRAME ? !deliver_frame(bridge, id, header + RECORD_HEADER, length)
                                 : !channel_take_record(&bridge->channels, type, id, header + RECORD_HEADER, length))
            return false;
        used += RECORD_HEADER + length;
    }
    if (used)
        buffer_consume(in, used);
    return outcome >= 0 && !in->failed;
}

static bool transmit(struct bridge *bridge)
{
    struct buffer *out = &bridge->channels.out;
    size_t used = 0;
    ssize_t count = 1;
    while (used < out->length &&
           (count = bridge->carrier->send(bridge->carrier->context, out->bytes + used, out->length - used)) > 0)
        used += (size_t)count;
    if (used)
        buffer_consume(out, used);
    return count >= 0 && !out->failed;
}

void bridge_keep_watch(struct bridge *bridge, int64_t patience)
{
    bridge->patience = patience;
    bridge->last_heard = clock_now();
    bridge->next_beat = deadline_in(BEAT_INTERVAL);
}

/* The timeout for poll, shortened to the next heartbeat or the end of patience. */
static int watch_timeout(const struct bridge *bridge, int timeout)
{
    if (!bridge->patience)
        return timeout;
    int left = deadline_timeout(earlier(bridge->next_beat, bridge->last_heard + bridge->patience));
    return timeout < 0 || left < timeout ? left : timeout;
}

/* Silence is judged as of the poll, since this side may have been suspended afterwards. */
static bool beat(struct bridge *bridge, int64_t polled_at)
{
    if (!bridge->patience)
        return true;
    if (clock_now() >= bridge->next_beat) {
        record_append(&bridge->channels.out, RECORD_BEAT, 0, "", 0);
        bridge->next_beat = deadline_in(BEAT_INTERVAL);
    }
    bridge->fell_silent = polled_at - bridge->last_heard >= bridge->patience;
    return !bridge->fell_silent;
}

bool bridge_step(struct bridge *bridge)
{
    enum {
        LINK,
        IN,
        OUT,
        FIRST_CHANNEL
    };
    struct channels *channels = &bridge->channels;
    bool has_room = channels->out.length < FRAME_LIMIT && bridge->held_count + 1 < HELD_LIMIT;
    struct pollfd watched[FIRST_CHANNEL + CHANNEL_LIMIT] = {
        [LINK] = {bridge->link, has_room ? POLLIN : 0, 0},
        [IN] = {bridge->carrier->in, POLLIN, 0},
        [OUT] = {channels->out.length ? bridge->carrier->out : -1, POLLOUT, 0},
    };
    struct channel *polled[CHANNEL_LIMIT];
    size_t count = 0;
    int timeout = bridge->more_is_waiting ? 0 : -1;
    for (struct channel *each = channels->slots; each < channels->slots + CHANNEL_LIMIT; each++) {
        if (!each->id)
            continue;
        int events = each->kind == CHANNEL_LINK && !has_room ? -1 : channel_events(channels, each);
        watched[FIRST_CHANNEL + count] = (struct pollfd){events < 0 ? -1 : each->fd, (short)events, 0};
        polled[count++] = each;
        if (events > 0 && events & POLLIN && each->barrier > each->sent)
            timeout = 0;
        else if (timeout < 0 && each->kind == CHANNEL_TERMINAL && !each->is_original)
            timeout = RESIZE_INTERVAL_MILLISECONDS;
    }
    int64_t polled_at = clock_now();
    if (poll(watched, FIRST_CHANNEL + count, watch_timeout(bridge, timeout)) < 0)
        return errno == EINTR;

    /* Only a step frees a slot, so each one polled is still the same channel. */
    if ((watched[IN].revents || bridge->more_is_waiting) && !receive(bridge))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (polled[i]->kind == CHANNEL_LINK && watched[FIRST_CHANNEL + i].revents)
            serve_helper(bridge, polled[i]);
        channel_step(channels, polled[i], watched[FIRST_CHANNEL + i].revents);
    }
    /* A channel may have opened and ended in one batch of records. */
    for (struct channel *each = channels->slots; each < channels->slots + CHANNEL_LIMIT; each++)
        if (each->id && !each->inbox.length && (each->has_ended || !each->writes))
            channel_step(channels, each, 0);
    release_frames(bridge);
    if (watched[LINK].revents && (!has_room || !forward_frame(bridge, 0, bridge->link)))
        return false;
    return beat(bridge, polled_at) && transmit(bridge);
}

struct bridge *bridge_new(int link, const struct carrier *carrier, int folder)
{
    struct bridge *bridge = calloc(1, sizeof *bridge);
    if (bridge) {
        bridge->link = link;
        bridge->carrier = carrier;
        bridge->in = bridge->channels.out = BUFFER_UP_TO(STREAM_BUFFER_LIMIT);
        bridge->channels.folder = folder;
        bridge->channels.next_id = folder < 0;
        bridge->more_is_waiting = true;
    }
    return bridge;
}

static bool run(int link, const struct carrier *carrier, int folder, int64_t patience)
{
    auto_free struct bridge *bridge = bridge_new(link, carrier, folder);
    if (bridge) {
        bridge_keep_watch(bridge, patience);
        while (bridge_step(bridge))
            continue;
        for (size_t i = 0; i < CHANNEL_LIMIT; i++)
            if (bridge->channels.slots[i].id)
                channel_free(&bridge->channels, &bridge->channels.slots[i]);
        for (size_t i = 0; i < bridge->held_count; i++)
            buffer_free(&bridge->held[i].record);
        buffer_free(&bridge->in);
        buffer_free(&bridge->channels.out);
    }
    shutdown(link, SHUT_RDWR);
    return bridge && bridge->fell_silent;
}

void bridge_run(int link, const struct carrier *carrier, int folder)
{
    run(link, carrier, folder, 0);
}

bool bridge_run_watched(int link, const struct carrier *carrier, int folder)
{
    return run(link, carrier, folder, CALLER_PATIENCE);
}
