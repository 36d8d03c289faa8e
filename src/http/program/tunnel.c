#include "http/program/tunnel.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/socket.h>

#define BLOCK_SIZE ((size_t)64 << 10)
#define PENDING_LIMIT (4 * BLOCK_SIZE)

#define GNUTLS_AGAIN (-28)
#define GNUTLS_INTERRUPTED (-52)

/* From the GnuTLS that libmicrohttpd has loaded, which cordon does not link itself. */
static ssize_t (*record_receive)(void *session, void *out, size_t room);
static ssize_t (*record_send)(void *session, const void *bytes, size_t length);

static bool find_gnutls(void)
{
    *(void **)&record_receive = dlsym(RTLD_DEFAULT, "gnutls_record_recv");
    *(void **)&record_send = dlsym(RTLD_DEFAULT, "gnutls_record_send");
    return record_receive && record_send;
}

static bool arm(struct tunnel *tunnel)
{
    struct tunnel_end *ends = tunnel->ends;
    for (size_t i = 0; i < 2; i++) {
        bool may_read = ends[1 - i].pending.length == 0 && (i == 0 || !tunnel->is_one_way);
        if (!watch_set(&ends[i].watch, (may_read ? EPOLLIN : 0) | (ends[i].pending.length ? EPOLLOUT : 0)))
            return false;
    }
    return true;
}

static ssize_t with_errno(ssize_t result)
{
    errno = result == GNUTLS_AGAIN || result == GNUTLS_INTERRUPTED ? EAGAIN : EIO;
    return result;
}

/* A block holds a whole TLS record, so nothing stays in GnuTLS where epoll would not see it. */
static ssize_t read_block(const struct tunnel_end *end, char block[BLOCK_SIZE])
{
    return end->tls ? with_errno(record_receive(end->tls, block, BLOCK_SIZE))
                    : recv(end->watch.fd, block, BLOCK_SIZE, MSG_DONTWAIT);
}

static ssize_t write_pending(const struct tunnel_end *end)
{
    return end->tls ? with_errno(record_send(end->tls, end->pending.bytes, end->pending.length))
                    : send(end->watch.fd, end->pending.bytes, end->pending.length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* An idle tunnel holds no buffer. */
static bool carry(const struct tunnel_end *from, struct tunnel_end *to)
{
    if (to->pending.length == 0) {
        char block[BLOCK_SIZE];
        ssize_t count = read_block(from, block);
        if (count <= 0)
            return count < 0 && errno == EAGAIN;
        if (!buffer_append(&to->pending, block, (size_t)count))
            return false;
    }
    ssize_t sent = write_pending(to);
    if (sent < 0)
        return errno == EAGAIN;
    buffer_consume(&to->pending, (size_t)sent);
    if (to->pending.length == 0) {
        buffer_free(&to->pending);
        to->pending = BUFFER_UP_TO(PENDING_LIMIT);
    }
    return true;
}

static void step(void *context, uint32_t events)
{
    (void)events;
    struct tunnel *tunnel = context;
    struct tunnel_end *ends = tunnel->ends;
    if (carry(&ends[0], &ends[1]) && (tunnel->is_one_way || carry(&ends[1], &ends[0])) && arm(tunnel))
        return;
    tunnel_close(tunnel);
    tunnel->on_end(tunnel->context);
}

bool tunnel_open(struct tunnel *tunnel, int first, int second, const char *bytes, size_t length)
{
    tunnel->ends[0] = (struct tunnel_end){{first, step, .context = tunnel}, BUFFER_UP_TO(PENDING_LIMIT), NULL};
    tunnel->ends[1] = (struct tunnel_end){{second, step, .context = tunnel}, BUFFER_UP_TO(PENDING_LIMIT), tunnel->tls};
    return (!tunnel->tls || find_gnutls()) && (length == 0 || buffer_append(&tunnel->ends[1].pending, bytes, length)) &&
           arm(tunnel);
}

void tunnel_close(struct tunnel *tunnel)
{
    for (size_t i = 0; i < 2; i++) {
        watch_set(&tunnel->ends[i].watch, 0);
        buffer_free(&tunnel->ends[i].pending);
    }
}
