#include "network/listeners.h"

#include "base/clock.h"
#include "base/text.h"
#include "policy/match.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <sys/epoll.h>

#define HANDOVER_PATIENCE (10 * SECOND)
#define DNS_PORT 53
#define SSH_PORT 22
#define ADDRESSES_A_BLOCK 250

static bool hold(struct entrances *entrances, int fd, uint16_t message, const char *authority, cordon_error **error)
{
    list_add(entrances->arena, &entrances->held, {fd, message, authority});
    if (entrances->held.count == 0 || entrances->held.items[entrances->held.count - 1].fd != fd)
        close(fd);
    entrances->count += authority != NULL;
    return arena_check(entrances->arena, error) &&
           (epoll_ctl(entrances->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0 ||
            fail_errno(error, "cannot watch a listener"));
}

/* Both are asked for before either is awaited, so the stub costs no round trip. */
static bool open_proxy_and_stub(struct entrances *entrances, cordon_error **error)
{
    struct link *link = entrances->link;
    uint32_t proxy_id = link_ask_listen(link, "127.0.0.1", entrances->policy->proxy_port, SOCK_STREAM, error);
    uint32_t stub_id = proxy_id ? link_ask_listen(link, INSIDE_NAME_SERVER, DNS_PORT, SOCK_DGRAM, error) : 0;
    int proxy = stub_id ? link_await_socket(link, proxy_id, error) : -1;
    if (proxy < 0 || !hold(entrances, proxy, PROXY_LISTENER, NULL, error))
        return false;

    auto_error cordon_error *cause = NULL;
    int stub = link_await_socket(link, stub_id, &cause);
    if (stub < 0)
        log_warning(entrances->log, "no DNS stub, so only programs that use the proxy variables reach a host: %s",
                    cordon_error_message(cause));
    return stub < 0 || hold(entrances, stub, PROXY_STUB, NULL, error);
}

static bool is_held(const struct entrances *entrances, const char *authority)
{
    list_each (each, &entrances->held)
        if (each->message == PROXY_ENTRANCE && text_equal(each->authority, authority))
            return true;
    return false;
}

/* The host's loopback service appears at the same address inside. The proxy judges each connection as any other. */
static bool open_host_service(struct entrances *entrances, const struct rule *rule, uint16_t port, cordon_error **error)
{
    struct destination destination = {.port = port, .host = "localhost"};
    if (rule->kind == RULE_RANGE)
        address_format(&rule->address, destination.host);
    const char *address = rule->kind == RULE_RANGE ? destination.host : "127.0.0.1";
    char authority[AUTHORITY_SIZE];
    destination_format(&destination, 0, authority);
    if (is_held(entrances, authority) ||
        (rule->kind == RULE_NAME && is_held(entrances, arena_format(entrances->arena, "%s:%u", address, port))))
        return true;
    if (entrances->count >= PROXY_ENTRANCE_LIMIT / 2)
        return fail_with_hint(error, ERROR_INVALID, "allow fewer", "more than %d loopback ports are allowed",
                              PROXY_ENTRANCE_LIMIT / 2);

    auto_error cordon_error *cause = NULL;
    int fd = link_listen(entrances->link, address, port, SOCK_STREAM, &cause);
    if (fd < 0)
        log_warning(entrances->log, "%s can be reached only through the proxy: %s", authority,
                    cordon_error_message(cause));
    return fd < 0 || hold(entrances, fd, PROXY_ENTRANCE, arena_copy(entrances->arena, authority), error);
}

static bool open_host_services(struct entrances *entrances, enum rule_kind kind, cordon_error **error)
{
    list_each (rule, &entrances->policy->allow) {
        if (rule->kind != kind || !rule_names_loopback(rule))
            continue;
        if (!open_host_service(entrances, rule, rule->port ? rule->port : 80, error) ||
            (!rule->port && !open_host_service(entrances, rule, 443, error)))
            return false;
    }
    return true;
}

static bool publish(struct entrances *entrances, const struct published_port *port, cordon_error **error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port->outside), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0) {
        error_set(error, ERROR_INVALID, "cannot publish on 127.0.0.1:%u: %s", port->outside, text_of_errno(errno));
        error_hint(error, "choose another port for the host, with --publish HOST_PORT:%u", port->inside);
        return false;
    }
    return hold(entrances, take_fd(&fd), PROXY_PUBLISHED, arena_format(entrances->arena, "localhost:%u", port->inside),
                error);
}

bool entrances_open(struct entrances *entrances, cordon_error **error)
{
    entrances->poller = epoll_create1(EPOLL_CLOEXEC);
    if (entrances->poller < 0)
        return fail_errno(error, "cannot watch the sandbox's listeners");
    /* Addresses come before the name localhost, which alone would not pass the address check. */
    if (!open_proxy_and_stub(entrances, error) || !open_host_services(entrances, RULE_RANGE, error) ||
        !open_host_services(entrances, RULE_NAME, error))
        return false;
    list_each (port, &entrances->policy->publish)
        if (!publish(entrances, port, error))
            return false;
    return true;
}

static bool tell(int control, const struct frame *frame, cordon_error **error)
{
    return frame_send(control, frame, deadline_in(HANDOVER_PATIENCE)) ||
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

static void release_held(struct entrances *entrances)
{
    close_fd(&entrances->poller);
    list_each (each, &entrances->held)
        close_fd(&each->fd);
    entrances->held.count = 0;
}

bool entrances_hand_over(struct entrances *entrances, int control, cordon_error **error)
{
    bool given = true;
    list_each (each, &entrances->held)
        given = given && give(control, each, error);
    release_held(entrances);
    return given;
}

/* A port that is taken leaves the name's other ports of use. */
static bool open_entrance(struct entrances *entrances, const char *address, const char *name, uint16_t port,
                          bool is_allowed, int control, cordon_error **error)
{
    char authority[AUTHORITY_SIZE];
    text_format(authority, sizeof authority, "%s:%u", name, port);
    auto_error cordon_error *cause = NULL;
    auto_close int fd = link_listen(entrances->link, address, port, SOCK_STREAM, &cause);
    if (fd < 0 && is_allowed && strstr(cordon_error_message(cause), text_of_errno(EADDRINUSE)))
        log_notice(entrances->log,
                   "a server inside listens on port %u of every address, so it gets the connections meant for %s; "
                   "bind it to 127.0.0.1",
                   port, name);
    entrances->count += fd >= 0;
    return fd < 0 || give(control, &(struct held_socket){fd, PROXY_ENTRANCE, authority}, error);
}

static bool has_room(struct entrances *entrances, size_t wanted)
{
    if (entrances->name_count < PROXY_NAME_LIMIT && entrances->count + wanted <= PROXY_ENTRANCE_LIMIT)
        return true;
    if (!entrances->has_run_out)
        log_notice(entrances->log, "the DNS stub is full after %u names; further hosts need the proxy variables",
                   entrances->name_count);
    entrances->has_run_out = true;
    return false;
}

static bool serve_name(struct entrances *entrances, struct frame *request, int control, cordon_error **error)
{
    char address[ADDRESS_TEXT_SIZE] = "";
    const char *name = frame_text(request);
    struct name_ports ports = {0};
    for (uint64_t left = frame_number(request); left > 0 && ports.count < COUNT_OF(ports.items); left--)
        ports.items[ports.count++] = (uint16_t)frame_number(request);
    if (!entrances->link || !frame_is_whole(request))
        return true;

    if (has_room(entrances, ports.count + 1)) {
        unsigned index = entrances->name_count++;
        text_format(address, sizeof address, "127.128.%u.%u", index / ADDRESSES_A_BLOCK, index % ADDRESSES_A_BLOCK + 1);
        bool has_ssh = false;
        for (size_t i = 0; i < ports.count; i++) {
            has_ssh |= ports.items[i] == SSH_PORT;
            if (!open_entrance(entrances, address, name, ports.items[i], true, control, error))
                return false;
        }
        /* git often tries SSH on a host that is allowed for the web. This makes that a denial with a remedy. */
        if (!has_ssh && !open_entrance(entrances, address, name, SSH_PORT, false, control, error))
            return false;
    }
    auto_frame struct frame named = frame_new(PROXY_NAMED, 0);
    frame_add_text(&named, name);
    frame_add_text(&named, address);
    return tell(control, &named, error);
}

static bool serve_connection(struct entrances *entrances, struct frame *request, int control, cordon_error **error)
{
    uint64_t port = frame_number(request);
    if (!entrances->link || !frame_is_whole(request))
        return true;
    auto_close int fd = -1;
    list_each (published, &entrances->policy->publish)
        if (fd < 0 && published->inside == port)
            fd = link_connect(entrances->link, published->inside, NULL);
    auto_frame struct frame connected = frame_new(PROXY_CONNECTED, request->id);
    if (fd >= 0)
        frame_add_fd(&connected, fd);
    return tell(control, &connected, error);
}

bool entrances_serve(struct entrances *entrances, struct frame *request, int control, cordon_error **error)
{
    return request->type == PROXY_WANTS_NAME ? serve_name(entrances, request, control, error)
                                             : serve_connection(entrances, request, control, error);
}

void entrances_close(struct entrances *entrances)
{
    release_held(entrances);
    entrances->link = NULL;
}
