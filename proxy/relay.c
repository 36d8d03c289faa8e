#include "proxy/relay.h"

#include "proxy/bounds.h"
#include "proxy/loop.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <sys/socket.h>

#define WOULD_BLOCK (-1)
#define BROKEN (-2)
#define BULK ((ssize_t)32 << 10)

/* Shared by all connections. Each connection buffers only the bytes that it could not send at once. */
static char scratch[BODY_WINDOW];
/* A bulk transfer passes through this pipe, uncopied. It is empty between calls. */
static int splice_pipe[2] = {-1, -1};

static ssize_t socket_result(ssize_t result)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? WOULD_BLOCK : BROKEN;
}

/* Reads only while a whole record fits, so that OpenSSL never buffers bytes, which epoll could not see. */
static ssize_t read_tls(struct side *side)
{
    size_t used = 0;
    int problem = SSL_ERROR_NONE;
    ERR_clear_error();
    while (problem == SSL_ERROR_NONE && sizeof scratch - used >= SSL3_RT_MAX_PLAIN_LENGTH) {
        size_t count = 0;
        problem = SSL_get_error(side->tls, SSL_read_ex(side->tls, scratch + used, sizeof scratch - used, &count));
        used += count;
    }
    side->read_needs_room = problem == SSL_ERROR_WANT_WRITE;
    side->has_ended = problem == SSL_ERROR_ZERO_RETURN;
    if (problem == SSL_ERROR_SSL || problem == SSL_ERROR_SYSCALL)
        return BROKEN;
    return used > 0 || side->has_ended ? (ssize_t)used : WOULD_BLOCK;
}

static ssize_t write_once(struct side *side, const char *bytes, size_t length)
{
    if (!side->tls)
        return socket_result(send(side->fd, bytes, length, MSG_NOSIGNAL));
    size_t count = 0;
    ERR_clear_error();
    int problem = SSL_get_error(side->tls, SSL_write_ex(side->tls, bytes, length, &count));
    if (problem == SSL_ERROR_NONE)
        return (ssize_t)count;
    return problem == SSL_ERROR_WANT_WRITE ? WOULD_BLOCK : BROKEN;
}

/* Returns the bytes sent or dropped. After a write error the side is still read, since it may have sent a reply. */
static size_t write_some(struct side *side, const char *bytes, size_t length)
{
    size_t sent = 0;
    while (sent < length) {
        ssize_t count = write_once(side, bytes + sent, length - sent);
        if (count == WOULD_BLOCK)
            return sent;
        if (count == BROKEN) {
            side->is_shut = true;
            return length;
        }
        sent += (size_t)count;
    }
    return sent;
}

static bool may_read(const struct side *from, const struct side *to)
{
    return !from->is_held && !from->has_ended && !to->is_shut && to->unsent.length == 0;
}

static bool open_pipe(void)
{
    if (splice_pipe[0] < 0 && pipe2(splice_pipe, O_CLOEXEC | O_NONBLOCK) == 0)
        fcntl(splice_pipe[0], F_SETPIPE_SZ, 2 * (int)BODY_WINDOW);
    return splice_pipe[0] >= 0;
}

/* Discards the pipe with its content, because one connection's bytes must never reach another. */
static void drop_pipe(void)
{
    close_fd(&splice_pipe[0]);
    close_fd(&splice_pipe[1]);
}

/* Returns the bytes moved into the pipe. End of file and urgent data give 0, and are left to recv. */
static ssize_t fill_pipe(const struct side *from)
{
    ssize_t count = splice(from->fd, NULL, splice_pipe[1], NULL, sizeof scratch, SPLICE_F_NONBLOCK);
    return count >= 0 ? count : errno == EINVAL || socket_result(count) == WOULD_BLOCK ? 0 : BROKEN;
}

/* Returns the bytes that the socket did not take, which are now in scratch. */
static ssize_t empty_pipe(const struct side *to, ssize_t count)
{
    ssize_t sent = splice(splice_pipe[0], NULL, to->fd, NULL, (size_t)count, SPLICE_F_NONBLOCK);
    ssize_t left = sent > 0 ? count - sent : count;
    if (left == 0 || read(splice_pipe[0], scratch, sizeof scratch) == left)
        return left;
    drop_pipe();
    return BROKEN;
}

static bool pass_on(struct side *to, size_t count)
{
    size_t sent = write_some(to, scratch, count);
    return sent == count || buffer_append(&to->unsent, scratch + sent, count - sent);
}

static bool read_and_pass_on(struct side *from, struct side *to)
{
    ssize_t count = from->is_bulk && open_pipe() ? fill_pipe(from) : 0;
    bool is_spliced = count > 0;
    if (count == 0)
        count = from->tls ? read_tls(from) : socket_result(recv(from->fd, scratch, sizeof scratch, 0));
    /* A Unix socket that was closed with input unread reports a reset, once all that it sent has been read. */
    if (count == BROKEN && !to->tls)
        return false;
    from->has_ended |= count == 0 || count == BROKEN;
    if (count <= 0)
        return true;
    from->is_bulk = count >= BULK && !from->tls && !to->tls;
    if (!meter_take(from->flow, (size_t)count)) {
        drop_pipe();
        return false;
    }
    ssize_t left = is_spliced ? empty_pipe(to, count) : count;
    return left >= 0 && pass_on(to, (size_t)left);
}

bool relay_move(struct side *from, struct side *to)
{
    if (to->unsent.length > 0) {
        buffer_consume(&to->unsent, write_some(to, to->unsent.bytes, to->unsent.length));
        if (to->unsent.length == 0)
            buffer_free(&to->unsent);
    }
    if (may_read(from, to) && !read_and_pass_on(from, to))
        return false;
    if (from->has_ended && to->unsent.length == 0 && !to->is_shut) {
        if (to->tls)
            SSL_shutdown(to->tls);
        shutdown(to->fd, SHUT_WR);
        to->is_shut = true;
    }
    return true;
}

uint32_t relay_interest(const struct side *side, const struct side *other)
{
    uint32_t events = side->unsent.length > 0 ? EPOLLOUT : 0;
    if (may_read(side, other))
        events |= side->read_needs_room ? EPOLLOUT : EPOLLIN;
    return events;
}

void side_close(struct side *side)
{
    SSL_free(take(side->tls));
    loop_close(&side->fd);
    buffer_free(&side->unsent);
}
