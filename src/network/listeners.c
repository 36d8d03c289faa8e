#include "network/listeners.h"

#include "base/clock.h"
#include "base/text.h"
#include "network/ssh_agent.h"
#include "policy/match.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <sys/epoll.h>

#define HANDOVER_TIMEOUT (10 * SECOND)
#define SSH_PORT 22
#define ADDRESSES_A_BLOCK 250
#define SERVICE_LIMIT (PROXY_DIRECT_LISTENER_LIMIT / 2)

static bool hold(struct listeners *listeners, int fd, uint16_t message, const char *authority, cordon_error **error)
{
    list_add(listeners->arena, &listeners->held, {fd, message, authority});
    if (listeners->held.count == 0 || listeners->held.items[listeners->held.count - 1].fd != fd)
        close(fd);
    listeners->count += authority != NULL;
    return arena_check(listeners->arena, error) &&
           (listeners->poller < 0 ||
            epoll_ctl(listeners->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0 ||
            fail_errno(error, "cannot watch a listener"));
}

static bool open_proxy_and_stub(struct listeners *listeners, cordon_error **error)
{
    struct link *link = listeners->link;
    int proxy = link_await_socket(link, link->asked.proxy, error);
    if (proxy < 0 || !hold(listeners, proxy, PROXY_LISTENER, NULL, error))
        return false;

    auto_error cordon_error *cause = NULL;
    int stub = link_await_socket(link, link->asked.stub, &cause);
    if (stub < 0)
        log_warning(listeners->log, "no DNS stub, so only programs that use the proxy variables reach a host: %s",
                    cordon_error_message(cause));
    return stub < 0 || hold(listeners, stub, PROXY_STUB, NULL, error);
}

static bool fail_too_many_services(cordon_error **error)
{
    return fail_with_hint(error, ERROR_INVALID, "allow fewer", "more than %d loopback ports are allowed",
                          SERVICE_LIMIT);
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
    if (strings_contain(&listeners->services, authority))
        return true;
    char by_address[AUTHORITY_SIZE];
    text_format(by_address, sizeof by_address, "%s:%u", address, port);
    if (rule->kind == RULE_NAME && strings_contain(&listeners->services, by_address))
        return true;
    if (listeners->poller >= 0 && listeners->count >= SERVICE_LIMIT)
        return fail_too_many_services(error);
    strings_add(listeners->arena, &listeners->services, authority);
    if (listeners->count >= PROXY_DIRECT_LISTENER_LIMIT) {
        log_warning(listeners->log, "%s can be reached only through the proxy, which has no room for more listeners",
                    authority);
        return true;
    }

    auto_error cordon_error *cause = NULL;
    int fd = link_listen(listeners->link, address, port, SOCK_STREAM, &cause);
    if (fd < 0)
        log_warning(listeners->log, "%s can be reached only through the proxy: %s", authority,
                    cordon_error_message(cause));
    return fd < 0 || hold(listeners, fd, PROXY_DIRECT_LISTENER, arena_copy(listeners->arena, authority), error);
}

static bool open_services_of_kind(struct listeners *listeners, const struct rules *rules, enum rule_kind kind,
                                  cordon_error **error)
{
    list_each (rule, rules) {
        if (rule->kind != kind || !rule_names_loopback(rule))
            continue;
        if (!open_host_service(listeners, rule, rule->port ? rule->port : 80, error) ||
            (!rule->port && !open_host_service(listeners, rule, 443, error)))
            return false;
    }
    return true;
}

/* Addresses come before the name localhost, which alone would not pass the address check. */
static bool open_host_services(struct listeners *listeners, const struct rules *rules, cordon_error **error)
{
    return open_services_of_kind(listeners, rules, RULE_RANGE, error) &&
           open_services_of_kind(listeners, rules, RULE_NAME, error);
}

bool listeners_check_rules(const struct network_policy *policy, cordon_error **error)
{
    size_t count = 0;
    const struct rules *lists[] = {&policy->allow, &policy->later_allow};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (rule, lists[i])
            count += rule_names_loopback(rule);
    return count <= SERVICE_LIMIT || fail_too_many_services(error);
}

int listeners_bind(struct published_port *port, const char *option, cordon_error **error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port->outside), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0) {
        int cause = errno;
        error_set(error, ERROR_INVALID, "cannot publish on 127.0.0.1:%u: %s", port->outside, text_of_errno(cause));
        error_note_errno(error, cause);
        error_hint(error, "choose another port for the host, with %sHOST_PORT:%u; 0 picks a free one", option,
                   port->inside);
        return -1;
    }
    port->outside = ntohs(address.sin_port);
    return take_fd(&fd);
}

static bool hold_published(struct listeners *listeners, int fd, uint16_t port, cordon_error **error)
{
    return hold(listeners, fd, PROXY_PUBLISHED, arena_format(listeners->arena, "localhost:%u", port), error);
}

static bool publish(struct listeners *listeners, struct published_port *port, cordon_error **error)
{
    bool is_picked = port->outside == 0;
    int fd = listeners_bind(port, "--publish ", error);
    if (fd >= 0 && is_picked)
        log_notice(listeners->log, "port %u is published at 127.0.0.1:%u", port->inside, port->outside);
    return fd >= 0 && hold_published(listeners, fd, port->inside, error);
}

bool listeners_has_room_to_publish(const struct listeners *listeners, cordon_error **error)
{
    return listeners->count < PROXY_DIRECT_LISTENER_LIMIT ||
           fail_with_hint(error, ERROR_EXCEEDED, "start another sandbox", "the proxy has %d listeners already",
                          PROXY_DIRECT_LISTENER_LIMIT);
}

bool listeners_publish(struct listeners *listeners, int fd, uint16_t port, int control, cordon_error **error)
{
    return hold_published(listeners, fd, port, error) && listeners_hand_over(listeners, control, error);
}

static bool open_ssh_listener(struct listeners *listeners, cordon_error **error)
{
    int fd = link_listen(listeners->link, INSIDE_SSH_AGENT, 0, SOCK_STREAM, error);
    return fd >= 0 && hold(listeners, fd, PROXY_SSH_LISTENER, NULL, error);
}

bool listeners_open(struct listeners *listeners, cordon_error **error)
{
    listeners->poller = epoll_create1(EPOLL_CLOEXEC);
    if (listeners->poller < 0)
        return fail_errno(error, "cannot watch the sandbox's listeners");
    if (!open_proxy_and_stub(listeners, error) || !open_host_services(listeners, &listeners->policy->allow, error))
        return false;
    if (listeners->policy->ssh_agent && !open_ssh_listener(listeners, error))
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
static bool open_direct_listener(struct listeners *listeners, struct stub_name *known, uint16_t port, bool is_allowed,
                                 int control, cordon_error **error)
{
    const char *name = known->name, *address = known->address;
    list_add(listeners->arena, &known->ports, port);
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

static bool has_room(struct listeners *listeners, size_t names, size_t wanted)
{
    if (listeners->names.count + names <= PROXY_NAME_LIMIT && listeners->count + wanted <= PROXY_DIRECT_LISTENER_LIMIT)
        return true;
    if (!listeners->has_run_out)
        log_notice(listeners->log, "the DNS stub is full after %zu names; further hosts need the proxy variables",
                   listeners->names.count);
    listeners->has_run_out = true;
    return false;
}

static bool has_port(const struct stub_name *known, uint16_t port)
{
    list_each (each, &known->ports)
        if (*each == port)
            return true;
    return false;
}

/* A client may have kept a name's address, so a port that is allowed later cannot wait for the next look-up. */
bool listeners_follow_rules(struct listeners *listeners, int control, cordon_error **error)
{
    list_each (known, &listeners->names) {
        struct name_ports ports;
        struct denial denial;
        match_name(listeners->policy, known->name, &ports, &denial);
        for (size_t i = 0; i < ports.count; i++)
            if (!has_port(known, ports.items[i]) && has_room(listeners, 0, 1) &&
                !open_direct_listener(listeners, known, ports.items[i], true, control, error))
                return false;
    }
    return open_host_services(listeners, &listeners->policy->later_allow, error) &&
           listeners_hand_over(listeners, control, error);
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

    if (has_room(listeners, 1, ports.count + 1)) {
        size_t index = listeners->names.count;
        text_format(address, sizeof address, "127.128.%zu.%zu", index / ADDRESSES_A_BLOCK,
                    index % ADDRESSES_A_BLOCK + 1);
        struct stub_name known = {arena_copy(listeners->arena, name), .address = arena_copy(listeners->arena, address)};
        for (size_t i = 0; i < ports.count; i++)
            if (!open_direct_listener(listeners, &known, ports.items[i], true, control, error))
                return false;
        /* git often tries SSH on a host that is allowed for the web. This makes that a denial with a remedy. */
        if (!has_port(&known, SSH_PORT) && !open_direct_listener(listeners, &known, SSH_PORT, false, control, error))
            return false;
        list_add(listeners->arena, &listeners->names, known);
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

static bool serve_ssh_agent(struct listeners *listeners, struct frame *request, int control, cordon_error **error)
{
    frame_text(request);
    frame_number(request);
    if (!listeners->link || !frame_is_whole(request))
        return true;
    auto_error cordon_error *cause = NULL;
    auto_close int fd = ssh_agent_connect(listeners->whole_policy, &cause);
    auto_frame struct frame connected = frame_new(PROXY_CONNECTED, request->id);
    if (fd >= 0)
        frame_add_fd(&connected, fd);
    else if (!listeners->has_lost_ssh_agent)
        log_notice(listeners->log, "%s", cordon_error_message(cause));
    listeners->has_lost_ssh_agent = fd < 0;
    return tell(control, &connected, error);
}

bool listeners_serve(struct listeners *listeners, struct frame *request, int control, cordon_error **error)
{
    if (request->type == PROXY_WANTS_SSH_AGENT)
        return serve_ssh_agent(listeners, request, control, error);
    return request->type == PROXY_WANTS_NAME ? serve_name(listeners, request, control, error)
                                             : serve_connection(listeners, request, control, error);
}

void listeners_close(struct listeners *listeners)
{
    release_held(listeners);
    listeners->link = NULL;
}
