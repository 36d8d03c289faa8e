#include "network/listeners.h"

#include "base/clock.h"
#include "base/text.h"
#include "policy/match.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <sys/epoll.h>

#define HANDOVER_TIMEOUT (10 * SECOND)
#define DNS_PORT 53
#define SSH_PORT 22
#define ADDRESSES_A_BLOCK 250

static bool hold(struct listeners *listeners, int fd, uint16_t message, const char *authority, cordon_error **error)
{
    list_add(listeners->arena, &listeners->held, {fd, message, authority});
    if (listeners->held.count == 0 || listeners->held.items[listeners->held.count - 1].fd != fd)
        close(fd);
    listeners->count += authority != NULL;
    return arena_check(listeners->arena, error) &&
           (epoll_ctl(listeners->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0 ||
            fail_errno(error, "cannot watch a listener"));
}

/* Both are asked for before either is awaited, so the stub costs no round trip. */
static bool open_proxy_and_stub(struct listeners *listeners, cordon_error **error)
{
    struct link *link = listeners->link;
    uint32_t proxy_id = link_ask_listen(link, "127.0.0.1", listeners->policy->proxy_port, SOCK_STREAM, error);
    uint32_t stub_id = proxy_id ? link_ask_listen(link, INSIDE_NAME_SERVER, DNS_PORT, SOCK_DGRAM, error) : 0;
    int proxy = stub_id ? link_await_socket(link, proxy_id, error) : -1;
    if (proxy < 0 || !hold(listeners, proxy, PROXY_LISTENER, NULL, error))
        return false;

    auto_error cordon_error *cause = NULL;
    int stub = link_await_socket(link, stub_id, &cause);
    if (stub < 0)
        log_warning(listeners->log, "no DNS stub, so only programs that use the proxy variables reach a host: %s",
                    cordon_error_message(cause));
    return stub < 0 || hold(listeners, stub, PROXY_STUB, NULL, error);
}

static bool is_held(const struct listeners *listeners, const char *authority)
{
    list_each (each, &listeners->held)
        if (each->message == PROXY_DIRECT_LISTENER && text_equal(each->authority, authority))
            return true;
    return false;
}

/* The host's loopback service appears at the same address inside. The proxy judges each connection as any other. */
static bool open_host_service(struct listeners *listeners, const struct rule *rule, uint16_t port, cordon_error **error)
{
    struct destination destination = {.port = port, .host = "localhost"};
    if (rule->kind == RULE_RANGE)
        address_format(&rule->address, destination.host);
    const char *address = rule->kind == RULE_RANGE ? destination.host : "127.0.0.1";
    char authority[AUTHORITY_SIZE];
    destination_format(&destination, 0, authority);
    if (is_held(listeners, authority) ||
        (rule->kind == RULE_NAME && is_held(listeners, arena_format(listeners->arena, "%s:%u", address, port))))
        return true;
    if (listeners->count >= PROXY_DIRECT_LISTENER_LIMIT / 2)
        return fail_with_hint(error, ERROR_INVALID, "allow fewer", "more than %d loopback ports are allowed",
                              PROXY_DIRECT_LISTENER_LIMIT / 2);

    auto_error cordon_error *cause = NULL;
    int fd = link_listen(listeners->link, address, port, SOCK_STREAM, &cause);
    if (fd < 0)
        log_warning(listeners->log, "%s can be reached only through the proxy: %s", authority,
                    cordon_error_message(cause));
    return fd < 0 || hold(listeners, fd, PROXY_DIRECT_LISTENER, arena_copy(listeners->arena, authority), error);
}

static bool open_host_services(struct listeners *listeners, enum rule_kind kind, cordon_error **error)
{
    list_each (rule, &listeners->policy->allow) {
        if (rule->kind != kind || !rule_names_loopback(rule))
            continue;
        if (!open_host_service(listeners, rule, rule->port ? rule->port : 80, error) ||
            (!rule->port && !open_host_service(listeners, rule, 443, error)))
            return false;
    }
    return true;
}

static bool publish(struct listeners *listeners, const struct published_port *port, cordon_error **error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port->outside), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0) {
        int cause = errno;
        error_set(error, ERROR_INVALID, "cannot publish on 127.0.0.1:%u: %s", port->outside, text_of_errno(cause));
        error_note_errno(error, cause);
        error_hint(error, "choose another port for the host, with --publish HOST_PORT:%u", port->inside);
        return false;
    }
    return hold(listeners, take_fd(&fd), PROXY_PUBLISHED, arena_format(listeners->arena, "localhost:%u", port->inside),
                error);
}

bool listeners_open(struct listeners *listeners, cordon_error **error)
{
    listeners->poller = epoll_create1(EPOLL_CLOEXEC);
    if (listeners->poller < 0)
        return fail_errno(error, "cannot watch the sandbox's listeners");
    /* Addresses come before the name localhost, which alone would not pass the address check. */
    if (!open_proxy_and_stub(listeners, error) || !open_host_services(listeners, RULE_RANGE, error) ||
        !open_host_services(listeners, RULE_NAME, error))
        return false;
    list_each (port, &listeners->policy->publish)
        if (!publish(listeners, port, error))
            return false;
    return true;
}

static bool tell(int control, const struct frame *frame, cordon_error **error)
{
    return frame_send(control, frame, deadline_in(HANDOVER_TIMEOUT)) ||
           fail_errno(error, "cannot hand a socket to cordon-proxy");
}

static bool give(int control, const struct held_socket *given, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(given->message, 0);
    if (given->authority)
        frame_add_text(&frame, given->authority);
    frame_add_fd(&frame, given->fd);
    return tell(control, &frame, error);
}

static void release_held(struct listeners *listeners)
{
    close_fd(&listeners->poller);
    list_each (each, &listeners->held)
        close_fd(&each->fd);
    listeners->held.count = 0;
}

bool listeners_hand_over(struct listeners *listeners, int control, cordon_error **error)
{
    bool given = true;
    list_each (each, &listeners->held)
        given = given && give(control, each, error);
    release_held(listeners);
    return given;
}

/* A port that is taken leaves the name's other ports of use. */
static bool open_direct_listener(struct listeners *listeners, const char *address, const char *name, uint16_t port,
                                 bool is_allowed, int control, cordon_error **error)
{
    char authority[AUTHORITY_SIZE];
    text_format(authority, sizeof authority, "%s:%u", name, port);
    auto_error cordon_error *cause = NULL;
    auto_close int fd = link_listen(listeners->link, address, port, SOCK_STREAM, &cause);
    if (fd < 0 && is_allowed && cordon_error_errno(cause) == EADDRINUSE)
        log_notice(listeners->log,
                   "a server inside listens on port %u of every address, so it gets the connections meant for %s; "
                   "bind it to 127.0.0.1",
                   port, name);
    listeners->count += fd >= 0;
    return fd < 0 || give(control, &(struct held_socket){fd, PROXY_DIRECT_LISTENER, authority}, error);
}

static bool has_room(struct listeners *listeners, size_t wanted)
{
    if (listeners->name_count < PROXY_NAME_LIMIT && listeners->count + wanted <= PROXY_DIRECT_LISTENER_LIMIT)
        return true;
    if (!listeners->has_run_out)
        log_notice(listeners->log, "the DNS stub is full after %u names; further hosts need the proxy variables",
                   listeners->name_count);
    listeners->has_run_out = true;
    return false;
}

static bool serve_name(struct listeners *listeners, struct frame *request, int control, cordon_error **error)
{
    char address[ADDRESS_TEXT_SIZE] = "";
    const char *name = frame_text(request);
    struct name_ports ports = {0};
    for (uint64_t left = frame_number(request); left > 0 && ports.count < COUNT_OF(ports.items); left--)
        ports.items[ports.count++] = (uint16_t)frame_number(request);
    if (!listeners->link || !frame_is_whole(request))
        return true;

    if (has_room(listeners, ports.count + 1)) {
        unsigned index = listeners->name_count++;
        text_format(address, sizeof address, "127.128.%u.%u", index / ADDRESSES_A_BLOCK, index % ADDRESSES_A_BLOCK + 1);
        bool has_ssh = false;
        for (size_t i = 0; i < ports.count; i++) {
            has_ssh |= ports.items[i] == SSH_PORT;
            if (!open_direct_listener(listeners, address, name, ports.items[i], true, control, error))
                return false;
        }
        /* git often tries SSH on a host that is allowed for the web. This makes that a denial with a remedy. */
        if (!has_ssh && !open_direct_listener(listeners, address, name, SSH_PORT, false, control, error))
            return false;
    }
    auto_frame struct frame named = frame_new(PROXY_NAMED, 0);
    frame_add_text(&named, name);
    frame_add_text(&named, address);
    return tell(control, &named, error);
}

static bool serve_connection(struct listeners *listeners, struct frame *request, int control, cordon_error **error)
{
    const char *address = frame_text(request);
    uint16_t port = (uint16_t)frame_number(request);
    if (!listeners->link || !frame_is_whole(request))
        return true;
    /* The proxy would be its own client. */
    auto_close int fd = port == listeners->policy->proxy_port ? -1 : link_connect(listeners->link, address, port, NULL);
    auto_frame struct frame connected = frame_new(PROXY_CONNECTED, request->id);
    if (fd >= 0)
        frame_add_fd(&connected, fd);
    return tell(control, &connected, error);
}

bool listeners_serve(struct listeners *listeners, struct frame *request, int control, cordon_error **error)
{
    return request->type == PROXY_WANTS_NAME ? serve_name(listeners, request, control, error)
                                             : serve_connection(listeners, request, control, error);
}

void listeners_close(struct listeners *listeners)
{
    release_held(listeners);
    listeners->link = NULL;
}
