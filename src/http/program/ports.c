#include "http/program/ports.h"

#include "base/fd.h"
#include "base/http.h"
#include "http/program/guest.h"
#include "http/program/port_transfer.h"
#include "http/program/tunnel.h"
#include "sandbox/long_lived.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#define HANDSHAKE_LIMIT ((size_t)128 << 10)

/* It lies in the request's arena. */
struct visit {
    struct tenant tenant;
    struct http_request *request;
    struct guest_job job;
    int connected; /* the job's own */
    bool is_over;
    int inside;
    struct port_transfer transfer;

    /* For a WebSocket. */
    struct fd_watch handshake;
    struct buffer outgoing, head;
    struct tunnel tunnel;
    bool is_upgraded;
    int refusal[2]; /* libcurl reads a refused handshake's reply through this pair */
};

/* problem is for a client that still waits. */
static void end_visit(struct visit *visit, const char *problem)
{
    if (visit->is_over)
        return;
    visit->is_over = true;
    port_transfer_close(&visit->transfer, problem);
    if (visit->is_upgraded)
        reply_abort(visit->request);
    else
        reply_error(visit->request, MHD_HTTP_BAD_GATEWAY, "%s", problem);
    watch_set(&visit->handshake, 0);
    tunnel_close(&visit->tunnel);
    buffer_free(&visit->outgoing);
    buffer_free(&visit->head);
    close_fd(&visit->inside);
    close_fd(&visit->refusal[0]);
    close_fd(&visit->refusal[1]);
    guest_leave(visit->request->guest, &visit->tenant);
}

static void end_tunnel(void *context)
{
    end_visit(context, "the connection has closed");
}

static void end_request(struct http_request *request)
{
    end_tunnel(request->state);
}

static void end_tenant(struct tenant *tenant)
{
    end_visit((struct visit *)tenant, "The sandbox was not found: it ended during the request");
}

/* Over TLS, libmicrohttpd 0.9.75 carries an upgraded connection four bytes at a time. So the tunnel takes it over. */
static bool accept_upgrade(struct visit *visit)
{
    struct http_request *request = visit->request;
    struct port_reply reply = {0};
    const char *end = visit->head.bytes + visit->head.length;
    for (const char *line = visit->head.bytes, *next; line < end; line = next) {
        next = (const char *)memchr(line, '\n', (size_t)(end - line)) + 1;
        if (!port_reply_add(&reply, &request->arena, line, (size_t)(next - line)))
            return false;
    }
    struct buffer *head = &visit->outgoing;
    struct http_pairs fields = port_reply_fields(&reply, &request->arena);
    buffer_append_text(head, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
    list_each (field, &fields)
        buffer_format(head, "%s: %s\r\n", field->name, field->value);
    visit->tunnel = (struct tunnel){end_tunnel, .context = visit};
    int client = request_take_over(request, &visit->tunnel.tls);
    visit->is_upgraded = client >= 0;
    if (!visit->is_upgraded || !buffer_append_text(head, "\r\n"))
        return false;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return tunnel_open(&visit->tunnel, visit->inside, client, head->bytes, head->length);
}

static void end_refusal(void *context)
{
    const struct visit *visit = context;
    shutdown(visit->refusal[0], SHUT_WR);
}

/* The request has been sent already, so libcurl's copy of it stays unread in the pair. */
static bool pass_refusal(struct visit *visit)
{
    visit->tunnel = (struct tunnel){end_refusal, visit, .is_one_way = true};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, visit->refusal) != 0 ||
        !tunnel_open(&visit->tunnel, visit->inside, visit->refusal[0], visit->head.bytes, visit->head.length))
        return false;
    port_transfer_start(&visit->transfer, visit->request, visit->refusal[1]);
    return true;
}

static bool step_handshake(struct visit *visit)
{
    struct buffer *outgoing = &visit->outgoing, *head = &visit->head;
    if (outgoing->length) {
        ssize_t sent = send(visit->inside, outgoing->bytes, outgoing->length, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN;
        buffer_consume(outgoing, (size_t)sent);
        return watch_set(&visit->handshake, outgoing->length ? EPOLLOUT : EPOLLIN);
    }
    enum http_head_state state = http_head_receive(visit->inside, head);
    if (state != HTTP_HEAD_WHOLE)
        return state == HTTP_HEAD_PARTIAL;
    watch_set(&visit->handshake, 0);
    bool is_upgrade = http_status(head->bytes, head->length) == MHD_HTTP_SWITCHING_PROTOCOLS;
    bool ok = is_upgrade ? accept_upgrade(visit) : pass_refusal(visit);
    buffer_free(outgoing);
    buffer_free(head);
    return ok;
}

static void continue_handshake(void *context, uint32_t events)
{
    (void)events;
    if (!step_handshake(context))
        end_visit(context, "the port gave no valid HTTP reply to the WebSocket handshake");
}

/* libcurl would read past the head of the reply, into the first frames. */
static void begin_handshake(struct visit *visit)
{
    struct http_request *request = visit->request;
    struct strings lines = port_request_lines(request);
    visit->outgoing = BUFFER_UP_TO(HANDSHAKE_LIMIT);
    visit->head = BUFFER_UP_TO(REPLY_HEAD_LIMIT);
    visit->handshake = (struct fd_watch){visit->inside, continue_handshake, .context = visit};
    buffer_format(&visit->outgoing, "GET %s HTTP/1.1\r\n", request->target);
    list_each (line, &lines)
        buffer_format(&visit->outgoing, "%s\r\n", *line);
    if (!buffer_append_text(&visit->outgoing, "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n") ||
        request->arena.failed || !watch_set(&visit->handshake, EPOLLOUT))
        end_visit(visit, "the server is out of memory");
}

static bool connect_inside(void *context, cordon_error **error)
{
    struct visit *visit = context;
    visit->connected = long_lived_connect(visit->request->guest->sandbox, visit->request->port, error);
    return visit->connected >= 0 &&
           (fd_set_nonblocking(visit->connected) || fail_errno(error, "cannot use the connection"));
}

static void forward(struct visit *visit)
{
    visit->inside = take_fd(&visit->connected);
    setsockopt(visit->inside, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (port_wants_websocket(visit->request))
        begin_handshake(visit);
    else
        port_transfer_start(&visit->transfer, visit->request, visit->inside);
}

static void finish_connecting(void *context, const cordon_error *error)
{
    struct visit *visit = context;
    struct http_request *request = visit->request;
    /* The SDK knows a closed port by these words. */
    if (error)
        end_visit(visit, arena_format(&request->arena, "The sandbox is running but its port is not open: port %u: %s",
                                      request->port, error->message));
    else if (!visit->is_over)
        forward(visit);
    close_fd(&visit->connected);
    request_release(request);
}

static void wake(struct http_request *request)
{
    struct visit *visit = request->state;
    port_transfer_wake(&visit->transfer);
}

void ports_forward(struct http_request *request)
{
    if ((request->target[0] != '/' && strcmp(request->target, "*") != 0) || strpbrk(request->target, "\r\n") ||
        strpbrk(request->method, "\r\n")) {
        reply_error(request, MHD_HTTP_BAD_REQUEST, "the request's target is not a path");
        return;
    }
    struct visit *visit = arena_alloc(&request->arena, sizeof *visit);
    if (!visit) {
        reply_abort(request);
        return;
    }
    *visit = (struct visit){.tenant.on_end = end_tenant,
                            .request = request,
                            .job = {connect_inside, finish_connecting, .context = visit},
                            .connected = -1,
                            .inside = -1,
                            .refusal = {-1, -1}};
    if (!guest_join(request->guest, &visit->tenant)) {
        reply_error(request, MHD_HTTP_BAD_GATEWAY, "The sandbox was not found: %s", request->guest->id);
        return;
    }
    request->state = visit;
    request->is_streamed = true;
    request->on_body = request->on_drain = wake;
    request->on_close = end_request;
    request_hold(request);
    guest_submit(request->guest, &visit->job, JOB_QUICK);
}
