/* Carries frames over a Unix socket. No call blocks, so only the deadline decides how long one takes. */
#include "base/fd.h"
#include "wire/frame.h"

#include <endian.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

struct header {
    uint32_t length;
    uint16_t type;
    uint16_t fd_count;
    uint32_t id;
};

union control {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(sizeof(int) * FRAME_FD_LIMIT)];
};

static bool may_retry(int socket, short events, int64_t deadline)
{
    if (errno == ECONNRESET)
        errno = EPIPE;
    return errno == EINTR || (errno == EAGAIN && fd_wait(socket, events, -1, deadline));
}

static void attach_fds(struct msghdr *message, union control *control, const struct frame *frame)
{
    size_t size = sizeof(int) * frame->fd_count;
    message->msg_control = control->bytes;
    message->msg_controllen = (socklen_t)CMSG_SPACE(size);
    control->alignment =
        (struct cmsghdr){.cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS, .cmsg_len = (socklen_t)CMSG_LEN(size)};
    memcpy(control->bytes + CMSG_LEN(0), frame->fds, size);
}

bool frame_send(int socket, const struct frame *frame, int64_t deadline)
{
    if (frame->payload.failed) {
        errno = EMSGSIZE;
        return false;
    }
    struct header header = {htobe32((uint32_t)frame->payload.length), htobe16(frame->type),
                            htobe16((uint16_t)frame->fd_count), htobe32(frame->id)};
    struct iovec parts[] = {{&header, sizeof header}, {frame->payload.bytes, frame->payload.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    union control control = {.bytes = {0}};
    if (frame->fd_count > 0)
        attach_fds(&message, &control, frame);

    while (parts[0].iov_len + parts[1].iov_len > 0) {
        ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && may_retry(socket, POLLOUT, deadline))
            continue;
        if (sent < 0)
            return false;
        message.msg_control = NULL;
        message.msg_controllen = 0;
        for (size_t i = 0, left = (size_t)sent; i < 2 && left > 0; i++) {
            size_t step = left < parts[i].iov_len ? left : parts[i].iov_len;
            parts[i] = (struct iovec){(char *)parts[i].iov_base + step, parts[i].iov_len - step};
            left -= step;
        }
    }
    return true;
}

/* musl's CMSG_NXTHDR mixes signs. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wsign-compare"
static struct cmsghdr *next_part(struct msghdr *message, struct cmsghdr *part)
{
    return CMSG_NXTHDR(message, part);
}
#pragma GCC diagnostic pop

static void collect_fds(struct msghdr *message, struct frame *frame)
{
    frame->has_lost_fds |= (message->msg_flags & MSG_CTRUNC) != 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = next_part(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t offset = 0; offset < part->cmsg_len - CMSG_LEN(0); offset += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + offset, sizeof fd);
            if (frame->fd_count < FRAME_FD_LIMIT) {
                frame->fds[frame->fd_count++] = fd;
            } else {
                close(fd);
                frame->malformed = true;
            }
        }
    }
}

static bool receive_exactly(int socket, struct frame *frame, struct iovec rest, int64_t deadline)
{
    while (rest.iov_len > 0) {
        union control control;
        struct msghdr message = {
            .msg_iov = &rest, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = sizeof control};
        ssize_t count = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (count < 0 && may_retry(socket, POLLIN, deadline))
            continue;
        if (count == 0)
            errno = EPIPE;
        if (count <= 0)
            return false;
        collect_fds(&message, frame);
        rest = (struct iovec){(char *)rest.iov_base + count, rest.iov_len - (size_t)count};
    }
    return true;
}

bool frame_receive(int socket, struct frame *frame, size_t limit, int64_t deadline)
{
    frame_free(frame);
    frame->owns_fds = true;
    struct header header = {0};
    if (!receive_exactly(socket, frame, (struct iovec){&header, sizeof header}, deadline))
        return false;
    frame->type = be16toh(header.type);
    frame->id = be32toh(header.id);

    size_t length = be32toh(header.length);
    if (length > limit || length > FRAME_LIMIT) {
        errno = EMSGSIZE;
        return false;
    }
    char *room = buffer_reserve(&frame->payload, length);
    if (!room || !receive_exactly(socket, frame, (struct iovec){room, length}, deadline))
        return false;
    buffer_advance(&frame->payload, length);
    size_t sent = be16toh(header.fd_count);
    if (!frame->malformed && !frame->has_lost_fds && frame->fd_count == sent)
        return true;
    /* The kernel drops the descriptors for which this process has no room. */
    errno = frame->has_lost_fds && frame->fd_count < sent && sent <= FRAME_FD_LIMIT ? EMFILE : EPROTO;
    return false;
}
