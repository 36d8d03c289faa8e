#include "network/network.h"

#include "base/clock.h"
#include "base/helper.h"
#include "base/process.h"
#include "network/events.h"
#include "network/java_trust.h"
#include "network/listeners.h"
#include "network/settings.h"
#include "network/ssh_agent.h"
#include "wire/proxy_messages.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define PROXY_TIMEOUT (10 * SECOND)
#define PROXY_EXIT_TIMEOUT (2 * SECOND)
#define ASK_TIMEOUT (60 * SECOND)
#define PROXY_FRAME_LIMIT ((size_t)16 << 10)

struct network {
    struct arena arena;
    const struct plan *plan;
    const struct log *log;
    const char *program;
    struct process process;
    int control; /* -1 until the proxy starts */
    struct listeners listeners;
    struct secret_supplies secrets;
    struct rule_set rules;
    bool intercepts;       /* the sandbox has the CA */
    const char *authority; /* the CA certificate; NULL until the proxy is ready */
    struct traffic *traffic;
    bool finished;
    struct network_events events;
    bool owes_events;         /* the proxy has yet to say that it has sent them all */
    cordon_error *unrecorded; /* why an event is missing from the audit */
    bool is_behind;           /* PROXY_CAUGHT_UP is awaited */
};

bool network_check(const struct policy *policy, cordon_error **error)
{
    return ssh_agent_check(policy, error) && network_settings_check(policy, error);
}

static bool tell(const struct network *network, const struct frame *frame, cordon_error **error)
{
    return frame_send(network->control, frame, deadline_in(PROXY_TIMEOUT)) ||
           fail_errno(error, "cannot reach cordon-proxy");
}

/* An approval callback takes the questions, if there is one. */
static bool tell_of_owner(const struct network *network, cordon_error **error)
{
    const struct policy *policy = network->plan->policy;
    auto_frame struct frame frame = frame_new(PROXY_OWNER, 0);
    frame_add_text(&frame, policy->sandbox ? policy->sandbox : "");
    frame_add_number(&frame, policy->network.asks && !network->log->on_approval ? ASK_TIMEOUT : 0);
    return !policy->is_long_lived || tell(network, &frame, error);
}

static bool start_proxy(struct network *network, cordon_error **error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return fail_errno(error, "cannot make a socket for cordon-proxy");
    network->control = pair[0];
    auto_close int far_end = pair[1];

    const char *const argv[] = {network->program, NULL};
    const int fds[] = {-1, -1, -1, [PROXY_CONTROL_FD] = far_end};
    if (!process_start(&network->process, argv, NULL, fds, COUNT_OF(fds), error))
        return false;
    close_fd(&far_end);
    network->owes_events = network->events.audit != NULL;
    return network_settings_send(network->control, network->plan, &network->secrets, deadline_in(PROXY_TIMEOUT),
                                 error) &&
           secrets_serve(&network->secrets, network->control, deadline_in(PROXY_TIMEOUT), error) &&
           network_events_subscribe(&network->events, network->control, error) && tell_of_owner(network, error);
}

static bool hand_over_listeners(struct network *network, cordon_error **error)
{
    return listeners_hand_over(&network->listeners, network->control, error);
}

/* An event counts for each running command, or for the sandbox when none is running. */
static void count_requests(struct network *network, struct frame *frame)
{
    struct traffic_entry entry = {0};
    if (frame->type != PROXY_OMITTED) {
        entry.host = frame_text(frame);
        entry.port = (uint16_t)frame_number(frame);
    }
    entry.requests = (uint32_t)frame_number(frame);
    if (frame->type != PROXY_OMITTED) {
        entry.reason = frame_text(frame);
        entry.hint = frame_text(frame);
    }
    for (struct traffic *each = network->traffic->next ? network->traffic->next : network->traffic; each;
         each = each->next) {
        if (frame->type == PROXY_OMITTED)
            each->omitted += entry.requests;
        else
            traffic_add(each, frame->type == PROXY_DENIED, entry);
    }
}

static void take_obstacle(struct network *network, struct frame *frame)
{
    uint64_t kind = frame_number(frame);
    struct obstacle obstacle = {(enum obstacle_kind)kind, .host = frame_text(frame)};
    obstacle.port = (uint16_t)frame_number(frame);
    obstacle.secret = (size_t)frame_number(frame);
    frame->malformed |= kind >= OBSTACLE_KIND_COUNT;
    for (struct traffic *each = network->traffic->next ? network->traffic->next : network->traffic;
         each && !frame->malformed; each = each->next)
        traffic_add_obstacle(each, obstacle);
}

/* Bytes count for each running command, and for the sandbox too. */
static void count_bytes(struct network *network, struct frame *frame)
{
    int64_t sent = (int64_t)(frame_number(frame) & (INT64_MAX / 2)) - network->traffic->sent;
    int64_t received = (int64_t)(frame_number(frame) & (INT64_MAX / 2)) - network->traffic->received;
    enum flow capped = (enum flow)frame_number(frame);
    for (struct traffic *each = network->traffic; each; each = each->next) {
        each->sent += sent;
        each->received += received;
        each->capped = capped;
    }
}

static void log_question(const struct network *network, struct frame *frame)
{
    struct traffic_entry entry = {.host = frame_text(frame)};
    entry.port = (uint16_t)frame_number(frame);
    entry.hint = frame_text(frame);
    traffic_log_question(&entry, network->plan->policy, network->log);
}

static bool fail_unrecorded(struct network *network, cordon_error **error)
{
    error_set_cause(&network->unrecorded, CAUSE_AUDIT);
    error_copy(error, network->unrecorded);
    return false;
}

static bool receive(struct network *network, int64_t deadline, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(0, 0);
    if (!frame_receive(network->control, &frame, PROXY_FRAME_LIMIT, deadline)) {
        if (errno != EPIPE && errno != ECONNRESET)
            return fail_errno(error, "cannot hear from cordon-proxy");
        if (network->authority)
            return fail(error, ERROR_PROTOCOL, "cordon-proxy ended while the command was running");
        error_set(error, ERROR_PROTOCOL, "cordon-proxy ended before it was ready");
        error_hint(error, "run %s by hand to see whether it lacks a library", network->program);
        return false;
    }
    switch (frame.type) {
    case PROXY_READY:
        network->authority = arena_copy(&network->arena, frame_text(&frame));
        break;
    case PROXY_WANTS_NAME:
    case PROXY_WANTS_CONNECTION:
    case PROXY_WANTS_SSH_AGENT:
        if (!listeners_serve(&network->listeners, &frame, network->control, error))
            return false;
        break;
    case PROXY_FAILED:
        return fail(error, ERROR_SYSTEM, "cordon-proxy: %s", frame_text(&frame));
    case PROXY_ALLOWED:
    case PROXY_DENIED:
    case PROXY_OMITTED:
        count_requests(network, &frame);
        break;
    case PROXY_OBSTACLE:
        take_obstacle(network, &frame);
        break;
    case PROXY_WARNING:
        log_warning(network->log, "%s", frame_text(&frame));
        break;
    case PROXY_TRAFFIC:
        count_bytes(network, &frame);
        break;
    case PROXY_CAUGHT_UP:
        network->is_behind = false;
        break;
    case PROXY_EVENT:
        /* A failure stops the command. Once that has ended, the last tallies are still to be read. */
        return network_events_record(&network->events, &frame, &network->unrecorded) || network->finished ||
               fail_unrecorded(network, error);
    case PROXY_EVENTS_END:
        network->owes_events = false;
        break;
    case PROXY_WAITING:
        log_question(network, &frame);
        break;
    case PROXY_QUESTION:
        return network->finished || network_events_ask(&network->events, &frame, network->control, error);
    default:
        frame.malformed = true;
    }
    if (!frame_is_whole(&frame))
        return fail(error, ERROR_PROTOCOL, "cordon-proxy sent a malformed message");
    return arena_check(&network->arena, error);
}

struct network *network_open(const struct plan *plan, const struct log *log, struct audit *audit,
                             struct traffic *traffic, int cancel_fd, cordon_error **error)
{
    struct network *network = malloc(sizeof *network);
    if (!network) {
        error_set_no_memory(error);
        return NULL;
    }
    *network = (struct network){
        .plan = plan, .log = log, .traffic = traffic, .process = NO_PROCESS, .control = -1, .listeners = NO_LISTENERS};
    network->events = (struct network_events){.audit = audit, .log = log, .secrets = &plan->policy->network.secrets};
    network->rules.policy = plan->policy->network;
    network->program = helper_find(&network->arena, "cordon-proxy", error);
    if (network->program && secrets_open(&network->arena, plan, cancel_fd, &network->secrets, error) &&
        (!plan->intercepts || start_proxy(network, error)))
        return network;
    network_free(network);
    return NULL;
}

/* Most trust variables replace a program's roots, so the bundle has the caller's as well as the sandbox's CA. */
static bool write_trust(struct network *network, struct link *link, cordon_error **error)
{
    auto_buffer struct buffer roots = BUFFER_UP_TO(TRUST_LIMIT);
    if (!network_settings_roots(network->plan->policy, &roots, error))
        return false;
    /* While the proxy is still starting. */
    auto_buffer struct buffer java_store = BUFFER_UP_TO(TRUST_LIMIT);
    if (!java_trust_add(buffer_text(&roots), &java_store))
        return fail_no_memory(error);

    int64_t deadline = deadline_in(PROXY_TIMEOUT);
    while (!network->authority || !*network->authority)
        if (!receive(network, deadline, error))
            return false;
    if (!buffer_append_text(&roots, network->authority) || !java_trust_add(network->authority, &java_store))
        return fail_no_memory(error);
    return link_write_file(link, INSIDE_CA, network->authority, strlen(network->authority), error) &&
           link_write_file(link, INSIDE_JAVA_TRUST, java_store.bytes, java_store.length, error) &&
           link_write_file(link, INSIDE_CA_BUNDLE, roots.bytes, roots.length, error);
}

bool network_attach(struct network *network, struct link *link, cordon_error **error)
{
    listeners_close(&network->listeners);
    struct network_policy *policy = &network->rules.policy;
    policy->publish = (struct published_ports){0};
    list_each (port, &network->plan->policy->network.publish)
        list_add(&network->arena, &policy->publish, *port);
    network->listeners = (struct listeners){&network->arena, policy, network->log, link, .poller = -1};
    network->listeners.whole_policy = network->plan->policy;
    network->intercepts = network->plan->intercepts;
    if (policy->asks && !network->plan->policy->is_long_lived && !network->log->on_approval)
        log_warning(network->log, "--ask has no effect, since nobody can answer a one-shot run, so a host that no rule "
                                  "names is denied at once; use 'cordon start NAME --ask'");
    if (!link_ask_for_proxy(link, network->plan, error) || !listeners_open(&network->listeners, error))
        return false;
    return !network->plan->intercepts || (write_trust(network, link, error) && hand_over_listeners(network, error));
}

int network_fd(const struct network *network)
{
    if (!network)
        return -1;
    return network->control >= 0 ? network->control : network->listeners.poller;
}

static bool start_if_needed(struct network *network, cordon_error **error)
{
    return network->control >= 0 || (start_proxy(network, error) && hand_over_listeners(network, error));
}

bool network_serve(struct network *network, cordon_error **error)
{
    if (!network || network->finished)
        return true;
    if (network->control < 0)
        return start_if_needed(network, error);
    return receive(network, deadline_in(PROXY_TIMEOUT), error);
}

/* Sends a message that PROXY_CAUGHT_UP answers, and waits for that. */
static bool ask_and_wait(struct network *network, uint16_t type, cordon_error **error)
{
    int64_t deadline = deadline_in(PROXY_TIMEOUT);
    auto_frame struct frame frame = frame_new(type, 0);
    if (!tell(network, &frame, error))
        return false;
    for (network->is_behind = true; network->is_behind;)
        if (!receive(network, deadline, error))
            return false;
    return true;
}

const struct rule_set *network_rules(const struct network *network)
{
    return &network->rules;
}

/* The proxy may be waiting to send, and would then read no more. */
static bool make_room(struct network *network, cordon_error **error)
{
    struct pollfd control = {.fd = network->control, .events = POLLIN | POLLOUT};
    int64_t deadline = deadline_in(PROXY_TIMEOUT);
    while (poll(&control, 1, deadline_timeout(deadline)) == 1 && !(control.revents & POLLOUT))
        if (!receive(network, deadline, error))
            return false;
    return true;
}

bool network_set_rules(struct network *network, struct rule_set *set, cordon_error **fatal)
{
    struct rule_set old = network->rules;
    network->rules = *set;
    *set = old;
    if (!start_if_needed(network, fatal))
        return false;
    list_each (each, &network->rules.amendments) {
        auto_frame struct frame frame = frame_new(PROXY_RULE, 0);
        frame_add_number(&frame, each->is_deny);
        frame_add_text(&frame, each->rule.text);
        if (!make_room(network, fatal) || !tell(network, &frame, fatal))
            return false;
    }
    return ask_and_wait(network, PROXY_RULES_END, fatal) &&
           listeners_follow_rules(&network->listeners, network->control, fatal);
}

bool network_intercepts(const struct network *network)
{
    return network && network->intercepts;
}

bool network_start_intercepting(struct network *network, cordon_error **fatal, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(PROXY_INTERCEPT, 0);
    bool has_authority = network->authority && *network->authority;
    if (!start_if_needed(network, fatal) ||
        (!has_authority && !(tell(network, &frame, fatal) && ask_and_wait(network, PROXY_CATCH_UP, fatal))))
        return false;
    network->intercepts = write_trust(network, network->listeners.link, error);
    if (!network->intercepts)
        error_prefix(error, "a method or path rule needs the proxy's certificate inside");
    return network->intercepts;
}

bool network_publish(struct network *network, int fd, struct published_port port, cordon_error **fatal,
                     cordon_error **error)
{
    if (!listeners_has_room_to_publish(&network->listeners, error) || !start_if_needed(network, fatal))
        return false;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno(error, "cannot publish port %u", port.inside);
    list_add(&network->arena, &network->rules.policy.publish, port);
    return listeners_publish(&network->listeners, copy, port.inside, network->control, fatal);
}

void network_describe(const struct network *network, struct traffic *traffic)
{
    if (!network)
        return;
    traffic->rules = &network->plan->policy->network;
    list_each (each, &network->rules.amendments)
        list_add(&traffic->arena, &traffic->amendments,
                 {{.text = arena_copy(&traffic->arena, each->rule.text)}, each->is_deny});
    list_each (port, &network->rules.policy.publish)
        list_add(&traffic->arena, &traffic->published, *port);
}

bool network_catch_up(struct network *network, cordon_error **error)
{
    if (!network || network->finished || network->control < 0)
        return true;
    if (!ask_and_wait(network, PROXY_CATCH_UP, error))
        return false;
    network->events.lines = network->events.denial_lines = 0;
    return network_events_finish(&network->events, &network->unrecorded) || fail_unrecorded(network, error);
}

void network_finish(struct network *network)
{
    if (!network || network->finished)
        return;
    network->finished = true;
    listeners_close(&network->listeners);
    if (network->control < 0)
        return;

    int64_t deadline = deadline_in(PROXY_EXIT_TIMEOUT);
    shutdown(network->control, SHUT_WR);
    /* The time that recording takes is not held against the proxy, whose backlog is bounded. */
    while (clock_now() < deadline && receive(network, deadline, NULL))
        if (network->owes_events && !network->unrecorded)
            deadline = deadline_in(PROXY_EXIT_TIMEOUT);
    network_events_settle(&network->events);
    close_fd(&network->control);
    process_finish(&network->process, deadline);
}

bool network_is_recorded(struct network *network, cordon_error **error)
{
    if (!network)
        return true;
    network_events_finish(&network->events, &network->unrecorded);
    if (network->owes_events)
        error_set(&network->unrecorded, ERROR_PROTOCOL, "cordon-proxy ended before it had reported every event");
    bool is_whole = !network->unrecorded;
    error_move(error, &network->unrecorded);
    return is_whole;
}

void network_free(struct network *network)
{
    if (!network)
        return;
    listeners_close(&network->listeners);
    network_events_settle(&network->events);
    secrets_close(&network->secrets);
    error_clear(&network->unrecorded);
    close_fd(&network->control);
    process_finish(&network->process, clock_now());
    rule_set_free(&network->rules);
    arena_free(&network->arena);
    free(network);
}
