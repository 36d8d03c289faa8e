#include "wire/channel.h"

#include "base/fd.h"
#include "base/text.h"
#include "wire/reset.h"

#include <endian.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>

#define CHUNK ((size_t)64 << 10)
#define OUT_BACKLOG ((size_t)256 << 10)          /* past it, nothing more is read */
#define CONNECTION_LIMIT (CHANNEL_LIMIT * 3 / 4) /* leaves room for the streams of commands */
#define TERMINAL_CAPACITY ((size_t)128 << 10)
#define DATAGRAM_LIMIT 4096

uint32_t word_at(const char *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return be32toh(word);
}

void word_append(struct buffer *buffer, uint32_t word)
{
    word = htobe32(word);
    buffer_append(buffer, &word, sizeof word);
}

void record_append(struct buffer *out, enum record type, uint32_t channel, const void *bytes, size_t length)
{
    word_append(out, type);
    word_append(out, channel);
    word_append(out, (uint32_t)length);
    if (length)
        buffer_append(out, bytes, length);
}

static void send_record(struct channels *channels, enum record type, uint32_t id, uint32_t word)
{
    word = htobe32(word);
    record_append(&channels->out, type, id, &word, sizeof word);
}

struct channel *channel_find(struct channels *channels, uint32_t id)
{
    for (size_t i = 0; i < CHANNEL_LIMIT; i++)
        if (channels->slots[i].id == id)
            return &channels->slots[i];
    return NULL;
}

static struct channel *add(struct channels *channels, uint32_t id, enum channel_kind kind, bool is_original, int *fd)
{
    struct channel *channel = channel_find(channels, id) ? NULL : channel_find(channels, 0);
    if (!channel || (kind != CHANNEL_LISTENER && *fd < 0) || (*fd >= 0 && !fd_set_nonblocking(*fd)))
        return NULL;
    *channel = (struct channel){.id = id,
                                .kind = kind,
                                .is_original = is_original,
                                .fd = take_fd(fd),
                                .reads = kind != (is_original ? CHANNEL_SINK : CHANNEL_SOURCE),
                                .writes = kind != (is_original ? CHANNEL_SOURCE : CHANNEL_SINK),
                                .inbox = BUFFER_UP_TO(CHANNEL_WINDOW)};
    channels->count++;
    return channel;
}

void channel_free(struct channels *channels, struct channel *channel)
{
    close_fd(&channel->fd);
    buffer_free(&channel->inbox);
    *channel = (struct channel){0};
    channels->count--;
}

static int socket_option(int fd, int name)
{
    int value = 0;
    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) == 0 ? value : 0;
}

static enum channel_kind kind_of(int fd)
{
    int type = socket_option(fd, SO_TYPE);
    if (type == SOCK_STREAM && socket_option(fd, SO_DOMAIN) == AF_UNIX && !socket_option(fd, SO_ACCEPTCONN))
        return CHANNEL_LINK;
    if (type)
        return type == SOCK_DGRAM                 ? CHANNEL_DATAGRAMS
               : socket_option(fd, SO_ACCEPTCONN) ? CHANNEL_LISTENER
                                                  : CHANNEL_SOCKET;
    if (isatty(fd))
        return CHANNEL_TERMINAL;
    return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? CHANNEL_SOURCE : CHANNEL_SINK;
}

struct channel *channel_adopt(struct channels *channels, int *fd, uint64_t owner)
{
    struct channel *channel = add(channels, channels->next_id += 2, kind_of(*fd), true, fd);
    if (channel)
        channel->owner = owner;
    return channel;
}

/* The folder is reached through its descriptor, because a socket's address is far shorter than a path may be. */
static int reach_listener(const struct channels *channels, uint32_t id, bool makes_it)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/listener-%u", channels->folder, id);
    const struct sockaddr *any = (const struct sockaddr *)&address;
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (makes_it ? 0 : SOCK_NONBLOCK), 0);
    bool ok = fd >= 0 && (makes_it ? bind(fd, any, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0
                                   : connect(fd, any, sizeof address) == 0);
    return ok ? take_fd(&fd) : -1;
}

/* The real terminal is on the far side, so this one must change no byte. */
static bool open_terminal(int *master, int *slave)
{
    *master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*master < 0 || unlockpt(*master) != 0)
        return false;
    *slave = ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (*slave < 0 || tcgetattr(*slave, &modes) != 0)
        return false;
    cfmakeraw(&modes);
    return tcsetattr(*slave, TCSANOW, &modes) == 0;
}

int channel_stand_in(struct channels *channels, uint32_t id, uint32_t kind)
{
    int ends[2] = {-1, -1};
    bool ok = false;
    if (kind == CHANNEL_SOURCE || kind == CHANNEL_SINK)
        ok = pipe2(ends, O_CLOEXEC) == 0;
    else if (kind == CHANNEL_SOCKET || kind == CHANNEL_LINK || kind == CHANNEL_DATAGRAMS)
        ok = socketpair(AF_UNIX, (kind == CHANNEL_DATAGRAMS ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0, ends) == 0;
    else if (kind == CHANNEL_TERMINAL)
        ok = open_terminal(&ends[0], &ends[1]);
    else if (kind == CHANNEL_LISTENER && channels->folder >= 0)
        ok = (ends[0] = reach_listener(channels, id, true)) >= 0;
    auto_close int handed = ends[kind == CHANNEL_SINK];
    auto_close int kept = ends[kind != CHANNEL_SINK];
    return ok && add(channels, id, (enum channel_kind)kind, false, &kept) ? take_fd(&handed) : -1;
}

static void stop_reading(struct channels *channels, struct channel *channel)
{
    channel->reads = false;
    channel->barrier = channel->barrier < channel->sent ? channel->barrier : channel->sent;
    record_append(&channels->out, RECORD_END, channel->id, NULL, 0);
}

static void stop_writing(struct channels *channels, struct channel *channel)
{
    channel->writes = false;
    buffer_free(&channel->inbox);
    record_append(&channels->out, RECORD_GONE, channel->id, NULL, 0);
}

static void abandon(struct channel *channel)
{
    channel->reads = channel->writes = false;
    channel->barrier = 0;
    buffer_free(&channel->inbox);
}

static void read_some(struct channels *channels, struct channel *channel)
{
    char bytes[CHUNK];
    size_t room = CHANNEL_WINDOW - (size_t)(channel->sent - channel->credited);
    room = room < CHUNK ? room : CHUNK;
    bool was_reset = false;
    ssize_t count = channel->kind == CHANNEL_SOCKET && !channel->is_original
                        ? read_until_reset(channel->fd, bytes, room, &was_reset)
                        : read(channel->fd, bytes, room);
    if (was_reset) {
        record_append(&channels->out, RECORD_DATA, channel->id, bytes, (size_t)count);
        record_append(&channels->out, RECORD_RESET, channel->id, NULL, 0);
        abandon(channel);
    } else if (count > 0) {
        channel->sent += (size_t)count;
        record_append(&channels->out, RECORD_DATA, channel->id, bytes, (size_t)count);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        stop_reading(channels, channel);
    } else if (errno == EAGAIN && channel->barrier > channel->sent) {
        channel->barrier = channel->sent;
    }
}

static void write_some(struct channels *channels, struct channel *channel)
{
    ssize_t count = channel->inbox.length ? write(channel->fd, channel->inbox.bytes, channel->inbox.length) : 0;
    if (count > 0) {
        buffer_consume(&channel->inbox, (size_t)count);
        send_record(channels, RECORD_CREDIT, channel->id, (uint32_t)count);
    } else if (count < 0 && errno != EAGAIN && errno != EINTR) {
        stop_writing(channels, channel);
    }
    if (!channel->writes || !channel->has_ended || channel->inbox.length)
        return;
    channel->writes = false;
    if (channel->kind == CHANNEL_SOCKET)
        shutdown(channel->fd, SHUT_WR);
    else if (channel->kind == CHANNEL_TERMINAL && channel->reads) /* it has no half-close */
        stop_reading(channels, channel);
}

static void accept_one(struct channels *channels, const struct channel *listener)
{
    auto_close int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    const struct channel *accepted = fd < 0 ? NULL : add(channels, channels->next_id += 2, CHANNEL_SOCKET, true, &fd);
    if (!accepted)
        return;
    setsockopt(accepted->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    send_record(channels, RECORD_ACCEPTED, listener->id, accepted->id);
}

static void connect_one(struct channels *channels, const struct channel *listener, uint32_t id)
{
    auto_close int fd = reach_listener(channels, listener->id, false);
    if (add(channels, id, CHANNEL_SOCKET, false, &fd))
        return;
    record_append(&channels->out, RECORD_END, id, NULL, 0);
    record_append(&channels->out, RECORD_GONE, id, NULL, 0);
}

/* The far side's socket has one peer, so each query's DNS id is swapped for a ticket that identifies its sender. */
static void read_datagram(struct channels *channels, const struct channel *channel)
{
    char bytes[DATAGRAM_LIMIT];
    struct asker asker = {.size = sizeof asker.address};
    ssize_t count = recvfrom(channel->fd, bytes, sizeof bytes, 0, (struct sockaddr *)&asker.address, &asker.size);
    if (count < (ssize_t)sizeof asker.id)
        return;
    if (channel->is_original) {
        asker.ticket = channels->next_ticket++;
        memcpy(asker.id, bytes, sizeof asker.id);
        memcpy(bytes, &asker.ticket, sizeof asker.ticket);
        channels->askers[asker.ticket % ASKER_LIMIT] = asker;
    }
    record_append(&channels->out, RECORD_DATAGRAM, channel->id, bytes, (size_t)count);
}

/* A datagram that finds no room is dropped, as on any network. */
static void write_datagram(struct channels *channels, const struct channel *channel, const char *bytes, size_t length)
{
    uint16_t ticket;
    if (!channel->is_original) {
        send(channel->fd, bytes, length, MSG_NOSIGNAL);
        return;
    }
    memcpy(&ticket, bytes, sizeof ticket);
    struct asker *asker = &channels->askers[ticket % ASKER_LIMIT];
    struct iovec parts[] = {{asker->id, sizeof asker->id}, {(char *)bytes + sizeof ticket, length - sizeof ticket}};
    struct msghdr message = {
        .msg_name = &asker->address, .msg_namelen = asker->size, .msg_iov = parts, .msg_iovlen = 2};
    if (asker->ticket == ticket)
        sendmsg(channel->fd, &message, MSG_NOSIGNAL);
}

static void forward_size(struct channels *channels, struct channel *channel)
{
    struct winsize size;
    if (ioctl(channel->fd, TIOCGWINSZ, &size) != 0 || memcmp(&size, &channel->size, sizeof size) == 0)
        return;
    channel->size = size;
    send_record(channels, RECORD_RESIZE, channel->id, (uint32_t)size.ws_row << 16 | size.ws_col);
}

static bool carries_bytes(const struct channel *channel)
{
    return channel->kind <= CHANNEL_TERMINAL;
}

static bool may_read(const struct channels *channels, const struct channel *channel)
{
    return channel->reads && channels->out.length < OUT_BACKLOG && channel->sent - channel->credited < CHANNEL_WINDOW &&
           (channel->kind != CHANNEL_LISTENER || channels->count < CONNECTION_LIMIT);
}

/* poll always reports a hang-up, so a channel with unread data that cannot be read now is not polled at all. */
int channel_events(const struct channels *channels, const struct channel *channel)
{
    int events = (may_read(channels, channel) ? POLLIN : 0) | (channel->inbox.length ? POLLOUT : 0);
    return events || (channel->writes && !channel->reads && carries_bytes(channel)) ? events : -1;
}

void channel_step(struct channels *channels, struct channel *channel, int ready)
{
    bool is_due =
        (ready & (POLLIN | POLLHUP | POLLERR) || channel->barrier > channel->sent) && may_read(channels, channel);
    if (!carries_bytes(channel)) {
        if (is_due && channel->kind == CHANNEL_LISTENER)
            accept_one(channels, channel);
        else if (is_due && channel->kind == CHANNEL_DATAGRAMS)
            read_datagram(channels, channel);
        else if (!channel->reads && !channel->writes)
            channel_free(channels, channel);
        return;
    }
    if (channel->kind == CHANNEL_TERMINAL && !channel->is_original)
        forward_size(channels, channel);
    if (is_due)
        read_some(channels, channel);
    if (channel->writes && ready & (POLLHUP | POLLERR))
        stop_writing(channels, channel);
    if (channel->writes && (ready & POLLOUT || channel->has_ended))
        write_some(channels, channel);
    /* The channel stays until its output is credited, so that the frame with the command's exit can wait for that. */
    bool is_output = channel->is_original && (channel->kind == CHANNEL_SOURCE || channel->kind == CHANNEL_TERMINAL);
    if (!channel->reads && !channel->writes && channel->credited >= (is_output ? channel->sent : channel->barrier))
        channel_free(channels, channel);
}

void channel_mark(struct channel *channel)
{
    int waiting = 0;
    if (channel->kind == CHANNEL_TERMINAL) /* FIONREAD undercounts a terminal, so it is read until it is empty */
        waiting = TERMINAL_CAPACITY;
    else if (channel->kind != CHANNEL_SOURCE || ioctl(channel->fd, FIONREAD, &waiting) != 0)
        return;
    channel->barrier = channel->sent + (channel->reads ? (size_t)waiting : 0);
}

bool channel_take_record(struct channels *channels, uint32_t type, uint32_t id, const char *bytes, size_t length)
{
    struct channel *channel = id ? channel_find(channels, id) : NULL;
    uint32_t word = length == sizeof word ? word_at(bytes) : 0;
    if (!channel) /* it has closed meanwhile */
        return true;
    if (type == RECORD_DATAGRAM && channel->kind == CHANNEL_DATAGRAMS && length >= sizeof(uint16_t)) {
        write_datagram(channels, channel, bytes, length);
    } else if (type == RECORD_ACCEPTED && channel->kind == CHANNEL_LISTENER && !channel->is_original) {
        connect_one(channels, channel, word);
    } else if (type == RECORD_END && channel->kind == CHANNEL_LINK) {
        shutdown(channel->fd, SHUT_WR);
        channel->writes = false;
        for (struct channel *each = channels->slots; each < channels->slots + CHANNEL_LIMIT; each++)
            each->barrier = each->owner >> 32 == id ? 0 : each->barrier;
    } else if (!carries_bytes(channel)) {
        return false;
    } else if (type == RECORD_DATA && channel->writes) {
        if (channel->has_ended || !buffer_append(&channel->inbox, bytes, length))
            return false;
        write_some(channels, channel);
    } else if (type == RECORD_CREDIT) {
        channel->credited += word;
    } else if (type == RECORD_END) {
        channel->has_ended = true;
    } else if (type == RECORD_GONE) {
        channel->reads = false;
        channel->barrier = 0;
        channel->credited = channel->sent;
    } else if (type == RECORD_RESET && channel->kind == CHANNEL_SOCKET && channel->is_original) {
        reset_on_close(channel->fd);
        abandon(channel);
    } else if (type == RECORD_RESIZE && channel->kind == CHANNEL_TERMINAL) {
        ioctl(channel->fd, TIOCSWINSZ, &(struct winsize){.ws_row = (uint16_t)(word >> 16), .ws_col = (uint16_t)word});
    } else {
        return type == RECORD_DATA;
    }
    return channel->credited <= channel->sent;
}
