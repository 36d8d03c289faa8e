/*
 * An open destination:      resolving, dialling, then relaying, with the client's first bytes held back until their
 *                           TLS server name has been checked. The server may speak meanwhile.
 * An inspected destination: sniffing; then plain HTTP goes straight to the HTTP server, and TLS is terminated and
 *                           relayed to it over a socket pair.
 * The sandbox's loopback:   entering; then relaying unchecked, or a denial if no server inside listens there.
 */
#include "proxy/tunnel.h"

#include "base/text.h"
#include "proxy/approval.h"
#include "proxy/bounds.h"
#include "proxy/connect.h"
#include "proxy/inside.h"
#include "proxy/loop.h"
#include "proxy/relay.h"
#include "proxy/route.h"
#include "proxy/server.h"
#include "proxy/tls.h"
#include "wire/reset.h"

#include <microhttpd.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#define HTTP2_PREFACE "PRI * HTTP/2.0"
#define HELLO_LIMIT ((size_t)32 << 10)
#define PROXY_ANSWER_LIMIT ((size_t)16 << 10)
/* How long one address is tried while others wait. */
#define ADDRESS_TIMEOUT (2 * SECOND)

enum stage {
    ENTERING, /* waiting for a connection to a server inside */
    RESOLVING,
    DIALLING,
    ASKING, /* waiting for the upstream proxy's reply to CONNECT */
    SNIFFING,
    HANDSHAKING,
    RELAYING,
};

struct tunnel {
    enum stage stage;
    bool is_direct; /* no CONNECT came, so none is answered */
    bool is_inside; /* its server is in the sandbox, so no rule applies */
    struct side client, server;
    struct route route;
    struct inside_wait inside;
    size_t addresses_tried;
    struct hello hello;
    struct buffer first_bytes, proxy_answer;
    int decrypted_fd; /* the HTTP server's end, which that server owns; 0 until there is one */
    int64_t deadline;
    LIST_ENTRY(tunnel) others;
};

static const struct network_policy *policy;
static LIST_HEAD(, tunnel) tunnels;
static size_t count;

static void tunnel_ready(void *context, int fd, uint32_t events);
static void open_outward(int client, const struct destination *destination);

static void end_tunnel(struct tunnel *tunnel)
{
    route_cancel(&tunnel->route);
    inside_cancel(&tunnel->inside);
    if (tunnel->decrypted_fd > 0)
        server_forget_client(tunnel->decrypted_fd, tunnel->client.fd);
    side_close(&tunnel->client);
    side_close(&tunnel->server);
    buffer_free(&tunnel->first_bytes);
    buffer_free(&tunnel->proxy_answer);
    LIST_REMOVE(tunnel, others);
    count--;
    free(tunnel);
}

/* Ends with a reset, so that neither end mistakes truncated data for complete. */
static void break_tunnel(struct tunnel *tunnel)
{
    reset_on_close(tunnel->client.fd);
    reset_on_close(tunnel->server.fd);
    end_tunnel(tunnel);
}

/* Only for the first bytes sent on a socket, which always fit in its buffer. */
static bool send_whole(int fd, const char *bytes, size_t length)
{
    return send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Most clients show only the status line of a failed CONNECT, so the explanation is there too. */
void tunnel_refuse(int client, unsigned status, const char *explanation)
{
    char line[EXPLANATION_SIZE];
    text_printable(line, sizeof line, explanation);
    auto_buffer struct buffer reply = BUFFER_UP_TO(4 * EXPLANATION_SIZE);
    buffer_format(&reply,
                  "HTTP/1.1 %u %s (cordon: %s)\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\ncordon: %s\n",
                  status, MHD_get_reason_phrase_for(status), line, strlen(line) + strlen("cordon: \n"), line);
    send_whole(client, buffer_text(&reply), reply.length);
    /* Unread input would turn the close into a reset, which can overtake the reply. */
    recv(client, NULL, BODY_WINDOW, MSG_TRUNC);
    close(client);
}

/* A direct client may use any protocol, so it gets an HTTP error only on port 80, and otherwise a reset. */
static void reject(int client, bool speaks_http, unsigned status, const char *explanation)
{
    if (speaks_http) {
        tunnel_refuse(client, status, explanation);
        return;
    }
    reset_on_close(client);
    close(client);
}

static void refuse(struct tunnel *tunnel, unsigned status, const char *explanation)
{
    loop_watch(tunnel->client.fd, 0, NULL, NULL);
    reject(take_fd(&tunnel->client.fd), !tunnel->is_direct || tunnel->route.destination.port == 80, status,
           explanation);
    end_tunnel(tunnel);
}

static bool confirm_connect(struct tunnel *tunnel)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    return tunnel->is_direct || send_whole(tunnel->client.fd, established, sizeof established - 1);
}

static void wait_for(struct tunnel *tunnel, uint32_t from_client, uint32_t from_server)
{
    if (!loop_watch(tunnel->client.fd, from_client, tunnel_ready, tunnel) ||
        (tunnel->server.fd >= 0 && !loop_watch(tunnel->server.fd, from_server, tunnel_ready, tunnel)))
        break_tunnel(tunnel);
}

static void keep_relaying(struct tunnel *tunnel)
{
    struct side *client = &tunnel->client;
    struct side *server = &tunnel->server;
    tunnel->stage = RELAYING;
    tunnel->deadline = deadline_in(IDLE_TIMEOUT);
    /* Once the HTTP server has closed, nothing that a decrypted client sends could be answered. */
    if (client->is_shut && (server->is_shut || client->tls))
        end_tunnel(tunnel);
    else
        wait_for(tunnel, relay_interest(client, server) | (client->is_held ? EPOLLIN : 0),
                 relay_interest(server, client));
}

/* False if the tunnel must end. */
static bool check_first_bytes(struct tunnel *tunnel)
{
    struct buffer *bytes = &tunnel->first_bytes;
    size_t room = bytes->limit - bytes->length;
    char *end = buffer_reserve(bytes, room);
    ssize_t received = end ? recv(tunnel->client.fd, end, room, 0) : -1;
    if (received < 0)
        return errno == EAGAIN;
    buffer_advance(bytes, (size_t)received);

    enum hello_state state = tls_examine(bytes, &tunnel->hello);
    if (state == HELLO_PARTIAL)
        return received > 0;
    if (state == HELLO_DENIED) {
        static const char unrecognized_name_alert[] = {21, 3, 3, 0, 2, 2, 112};
        events_denied(&tunnel->route.destination, &tunnel->hello.denial);
        send_whole(tunnel->client.fd, unrecognized_name_alert, sizeof unrecognized_name_alert);
        return false;
    }
    if (!meter_take(FLOW_SENT, bytes->length))
        return false;
    tunnel->client.is_held = false;
    bool kept = bytes->length == 0 || buffer_append(&tunnel->server.unsent, bytes->bytes, bytes->length);
    buffer_free(bytes);
    return kept;
}

static void relay(struct tunnel *tunnel, int fd, uint32_t events)
{
    struct side *ready = fd == tunnel->client.fd ? &tunnel->client : &tunnel->server;
    struct side *other = fd == tunnel->client.fd ? &tunnel->server : &tunnel->client;
    if (ready->is_held && !check_first_bytes(tunnel)) {
        end_tunnel(tunnel);
        return;
    }
    bool is_intact = (events == EPOLLOUT && !ready->read_needs_room) || relay_move(ready, other);
    if (is_intact && (events == EPOLLIN || relay_move(other, ready)))
        keep_relaying(tunnel);
    else
        break_tunnel(tunnel);
}

/* Tries the next address. problem is why the last one failed. */
static void dial(struct tunnel *tunnel, int problem)
{
    const struct route *route = &tunnel->route;
    while (tunnel->addresses_tried < route->count) {
        union socket_address address;
        socklen_t size =
            address_to_socket(&route->addresses[tunnel->addresses_tried++], route_peer(route)->port, &address);
        loop_close(&tunnel->server.fd);
        int fd = tunnel->server.fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd >= 0 && (connect(fd, &address.any, size) == 0 || errno == EINPROGRESS)) {
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            tunnel->stage = DIALLING;
            tunnel->deadline = deadline_in(tunnel->addresses_tried < route->count ? ADDRESS_TIMEOUT : OPENING_TIMEOUT);
            wait_for(tunnel, 0, EPOLLOUT);
            return;
        }
        problem = errno;
    }
    char explanation[EXPLANATION_SIZE];
    text_format(explanation, sizeof explanation, "cannot connect to %s%s port %u: %s",
                route->hop ? "the upstream proxy " : "", route_peer(route)->host, route_peer(route)->port,
                text_of_errno(problem));
    refuse(tunnel, problem == ETIMEDOUT ? 504 : 502, explanation);
}

static void start_relaying(struct tunnel *tunnel)
{
    tunnel->client.is_held = true;
    if (confirm_connect(tunnel))
        keep_relaying(tunnel);
    else
        end_tunnel(tunnel);
}

static void ask_proxy(struct tunnel *tunnel)
{
    tunnel->stage = ASKING;
    tunnel->deadline = deadline_in(OPENING_TIMEOUT);
    if (connect_send_request(tunnel->server.fd, &tunnel->route))
        wait_for(tunnel, 0, EPOLLIN);
    else
        dial(tunnel, errno);
}

static void read_proxy_reply(struct tunnel *tunnel)
{
    enum connect_state state = connect_read_reply(tunnel->server.fd, &tunnel->proxy_answer, &tunnel->route);
    if (state == CONNECT_OPEN)
        start_relaying(tunnel);
    else if (state == CONNECT_FAILED)
        refuse(tunnel, tunnel->route.status, tunnel->route.explanation);
}

static void finish_dialling(struct tunnel *tunnel)
{
    int problem = 0;
    union socket_address peer;
    getsockopt(tunnel->server.fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    if (problem != 0) {
        dial(tunnel, problem);
    } else if (getpeername(tunnel->server.fd, &peer.any, &(socklen_t){sizeof peer}) == 0) {
        if (tunnel->route.hop)
            ask_proxy(tunnel);
        else
            start_relaying(tunnel);
    }
}

static void continue_handshake(struct tunnel *tunnel)
{
    SSL *tls = tunnel->client.tls;
    ERR_clear_error();
    int problem = SSL_get_error(tls, SSL_do_handshake(tls));
    if (problem == SSL_ERROR_WANT_READ || problem == SSL_ERROR_WANT_WRITE) {
        wait_for(tunnel, problem == SSL_ERROR_WANT_READ ? EPOLLIN : EPOLLOUT, 0);
        return;
    }
    if (tunnel->hello.is_denied)
        events_denied(&tunnel->route.destination, &tunnel->hello.denial);
    else if (tunnel->hello.needs_http2)
        events_obstacle(OBSTACLE_HTTP2, &tunnel->route.destination, 0);
    else if (problem != SSL_ERROR_NONE && SSL_get_pending_cipher(tls))
        events_obstacle(OBSTACLE_HANDSHAKE, &tunnel->route.destination, 0);
    int pair[2];
    if (problem != SSL_ERROR_NONE || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        end_tunnel(tunnel);
        return;
    }
    /* The client may hold its request until its last handshake message is acknowledged. */
    setsockopt(tunnel->client.fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    tunnel->server.fd = pair[0];
    tunnel->decrypted_fd = pair[1];
    server_adopt_decrypted(pair[1], &tunnel->route.destination, tunnel->client.fd);
    keep_relaying(tunnel);
}

static void sniff(struct tunnel *tunnel)
{
    char start[sizeof HTTP2_PREFACE] = "";
    ssize_t seen = recv(tunnel->client.fd, start, sizeof start - 1, MSG_PEEK);
    if (seen < 0 && errno == EAGAIN)
        return;
    if (seen > 0 && start[0] == TLS_HANDSHAKE_RECORD) {
        tunnel->client.tls = tls_terminate(tunnel->client.fd, &tunnel->hello);
    } else if (seen > 0) {
        if (text_equal(start, HTTP2_PREFACE))
            events_obstacle(OBSTACLE_HTTP2, &tunnel->route.destination, 0);
        loop_watch(tunnel->client.fd, 0, NULL, NULL);
        server_adopt(take_fd(&tunnel->client.fd), &tunnel->route.destination, false);
    }
    if (!tunnel->client.tls) {
        end_tunnel(tunnel);
        return;
    }
    tunnel->stage = HANDSHAKING;
    continue_handshake(tunnel);
}

static void tunnel_ready(void *context, int fd, uint32_t events)
{
    struct tunnel *tunnel = context;
    if (tunnel->stage == RELAYING)
        relay(tunnel, fd, events);
    else if (tunnel->stage == DIALLING)
        finish_dialling(tunnel);
    else if (tunnel->stage == ASKING)
        read_proxy_reply(tunnel);
    else if (tunnel->stage == SNIFFING)
        sniff(tunnel);
    else if (tunnel->stage == HANDSHAKING)
        continue_handshake(tunnel);
}

static void route_found(void *context)
{
    struct tunnel *tunnel = context;
    if (tunnel->route.count > 0)
        dial(tunnel, 0);
    else
        refuse(tunnel, tunnel->route.status, tunnel->route.explanation);
}

/* Closes the client if it fails. */
static struct tunnel *new_tunnel(int client, const struct destination *destination, enum stage stage, bool is_direct)
{
    struct tunnel *tunnel = malloc(sizeof *tunnel);
    if (!tunnel) {
        close(client);
        return NULL;
    }
    *tunnel = (struct tunnel){
        .stage = stage,
        .is_direct = is_direct,
        .is_inside = stage == ENTERING,
        .client = {.fd = client, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .server = {.fd = -1, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .route = {.destination = *destination, .found = route_found, .context = tunnel},
        .hello = {.destination = &tunnel->route.destination},
        .first_bytes = BUFFER_UP_TO(HELLO_LIMIT),
        .proxy_answer = BUFFER_UP_TO(PROXY_ANSWER_LIMIT),
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    LIST_INSERT_HEAD(&tunnels, tunnel, others);
    count++;
    return tunnel;
}

static void open_tunnel(int client, const struct destination *destination, bool is_direct)
{
    struct denial denial;
    enum access access = match_destination(policy, destination, &denial);
    if (access == ACCESS_DENIED && approval_hold(client, destination, is_direct ? tunnel_open_direct : open_outward))
        return;
    if (access == ACCESS_DENIED) {
        char explanation[EXPLANATION_SIZE];
        events_denied(destination, &denial);
        denial_explain(destination, &denial, explanation, sizeof explanation);
        reject(client, !is_direct || destination->port == 80, 403, explanation);
        return;
    }
    struct tunnel *tunnel = new_tunnel(client, destination, access == ACCESS_OPEN ? RESOLVING : SNIFFING, is_direct);
    if (!tunnel)
        return;
    if (access == ACCESS_OPEN) {
        tunnel->client.flow = FLOW_SENT;
        tunnel->server.flow = FLOW_RECEIVED;
        if (route_find(&tunnel->route))
            route_found(tunnel);
    } else if (confirm_connect(tunnel)) {
        wait_for(tunnel, EPOLLIN, 0);
    } else {
        end_tunnel(tunnel);
    }
}

static void open_outward(int client, const struct destination *destination)
{
    open_tunnel(client, destination, false);
}

static void entered(void *context, int server)
{
    struct tunnel *tunnel = context;
    tunnel->server.fd = server;
    if (server >= 0 && confirm_connect(tunnel)) {
        keep_relaying(tunnel);
        return;
    }
    if (server < 0)
        open_outward(take_fd(&tunnel->client.fd), &tunnel->route.destination);
    end_tunnel(tunnel);
}

void tunnel_open(int client, const struct destination *destination)
{
    if (!inside_is_meant(policy, destination)) {
        open_outward(client, destination);
        return;
    }
    struct tunnel *tunnel = new_tunnel(client, destination, ENTERING, false);
    if (!tunnel)
        return;
    tunnel->inside = (struct inside_wait){.connected = entered, .context = tunnel};
    inside_connect(&tunnel->inside, destination);
}

void tunnel_open_direct(int client, const struct destination *destination)
{
    /* Most company proxies refuse CONNECT to port 80, so they are given the requests themselves. */
    if (destination->port == 80 && *policy->chain.plain && !chain_is_bypassed(policy, destination))
        server_adopt(client, destination, false);
    else
        open_tunnel(client, destination, true);
}

void tunnels_start(const struct network_policy *given_policy)
{
    policy = given_policy;
}

size_t tunnel_count(void)
{
    return count;
}

void tunnels_review(void)
{
    for (struct tunnel *tunnel = LIST_FIRST(&tunnels), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, others);
        if (tunnel->is_inside)
            continue;
        struct denial denial;
        enum access access = match_destination(policy, &tunnel->route.destination, &denial);
        bool is_unread = tunnel->client.flow != FLOW_NONE;
        if (access == ACCESS_DENIED || !route_is_allowed(&tunnel->route, &denial)) {
            events_denied(&tunnel->route.destination, &denial);
            break_tunnel(tunnel);
        } else if (is_unread && access == ACCESS_INSPECTED) {
            break_tunnel(tunnel);
        }
    }
}

void tunnels_expire(int64_t now)
{
    for (struct tunnel *tunnel = LIST_FIRST(&tunnels), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, others);
        if (!loop_has_expired(tunnel->deadline, now))
            continue;
        if (tunnel->stage == RESOLVING)
            refuse(tunnel, 504, "the name's look-up took too long");
        else if (tunnel->stage == ASKING)
            refuse(tunnel, 504, "the upstream proxy took too long to answer");
        else if (tunnel->stage == DIALLING)
            dial(tunnel, ETIMEDOUT);
        else
            break_tunnel(tunnel);
    }
}
