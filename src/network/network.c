#include "network/network.h"

#include "base/clock.h"
#include "base/helper.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "network/events.h"
#include "network/java_trust.h"
#include "network/listeners.h"
#include "network/settings.h"
#include "policy/groups.h"
#include "wire/proxy_messages.h"

#include <inttypes.h>
#include <sys/socket.h>

#define PROXY_TIMEOUT (10 * SECOND)
#define PROXY_FAREWELL (2 * SECOND)
#define PROXY_FRAME_LIMIT ((size_t)16 << 10)
#define NOTICE_LIMIT 20

struct entry {
    const char *host, *reason, *hint;
    uint16_t port;
    int64_t requests;
};

struct entries LIST_OF(struct entry);

struct network {
    struct arena arena;
    const struct plan *plan;
    const struct log *log;
    const char *program;
    struct process process;
    int control; /* -1 until the proxy starts */
    struct listeners listeners;
    const char *authority; /* the CA certificate; NULL until the proxy is ready */
    struct entries allowed, denied;
    int64_t omitted;
    int64_t sent, received;
    enum flow capped;
    bool finished;
    struct network_events events;
    bool owes_events;         /* the proxy has yet to say that it has sent them all */
    cordon_error *unrecorded; /* why an event is missing from the audit */
    bool is_behind;           /* PROXY_CAUGHT_UP is awaited */
    struct network *whole;    /* of a share */
    struct network *next;     /* the first share, or the next */
};

bool network_check(const struct policy *policy, cordon_error **error)
{
    return network_settings_check(policy, error);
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
    return network_settings_send(network->control, network->plan, deadline_in(PROXY_TIMEOUT), error) &&
           network_events_subscribe(&network->events, network->control, error);
}

static bool hand_over_listeners(struct network *network, cordon_error **error)
{
    return listeners_hand_over(&network->listeners, network->control, error);
}

static void tally(struct network *network, struct entries *entries, struct frame *frame)
{
    const char *host = frame_text(frame);
    uint16_t port = (uint16_t)frame_number(frame);
    uint32_t count = (uint32_t)frame_number(frame);
    const char *reason = frame_text(frame);
    const char *hint = frame_text(frame);

    list_each (entry, entries) {
        if (entry->port == port && text_equal(entry->host, host) && text_equal(entry->reason, reason) &&
            text_equal(entry->hint, hint)) {
            entry->requests += count;
            return;
        }
    }
    if (entries->count == PROXY_ENTRY_LIMIT) {
        network->omitted += count;
        return;
    }
    struct arena *arena = &network->arena;
    list_add(arena, entries,
             {arena_copy(arena, host), arena_copy(arena, reason), arena_copy(arena, hint), port, count});
}

/* What happens while commands run is theirs. The whole keeps the rest. */
static void tally_all(struct network *network, struct frame *frame)
{
    for (struct network *each = network->next ? network->next : network; each; each = each->next) {
        frame->position = 0;
        if (frame->type == PROXY_OMITTED)
            each->omitted += (uint32_t)frame_number(frame);
        else
            tally(each, frame->type == PROXY_ALLOWED ? &each->allowed : &each->denied, frame);
    }
}

static void note_traffic(struct network *network, struct frame *frame)
{
    int64_t sent = (int64_t)(frame_number(frame) & (INT64_MAX / 2)) - network->sent;
    int64_t received = (int64_t)(frame_number(frame) & (INT64_MAX / 2)) - network->received;
    enum flow capped = (enum flow)frame_number(frame);
    for (struct network *each = network; each; each = each->next) {
        each->sent += sent;
        each->received += received;
        each->capped = capped;
    }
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
        if (!listeners_serve(&network->listeners, &frame, network->control, error))
            return false;
        break;
    case PROXY_FAILED:
        return fail(error, ERROR_SYSTEM, "cordon-proxy: %s", frame_text(&frame));
    case PROXY_ALLOWED:
    case PROXY_DENIED:
    case PROXY_OMITTED:
        tally_all(network, &frame);
        break;
    case PROXY_TRAFFIC:
        note_traffic(network, &frame);
        break;
    case PROXY_CAUGHT_UP:
        network->is_behind = false;
        break;
    case PROXY_EVENT:
        /* A failure stops the command, and network_is_recorded gives its cause. At the end, tallies are to come. */
        return network_events_record(&network->events, &frame, &network->unrecorded) || network->finished;
    case PROXY_EVENTS_END:
        network->owes_events = false;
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

struct network *network_open(const struct plan *plan, const struct log *log, struct audit *audit, cordon_error **error)
{
    struct network *network = malloc(sizeof *network);
    if (!network) {
        error_set_no_memory(error);
        return NULL;
    }
    *network =
        (struct network){.plan = plan, .log = log, .process = NO_PROCESS, .control = -1, .listeners = NO_LISTENERS};
    network->events = (struct network_events){.audit = audit, .log = log, .secrets = &plan->policy->network.secrets};
    network->program = helper_find(&network->arena, "cordon-proxy", error);
    if (network->program && (!plan->intercepts || start_proxy(network, error)))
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
    while (!network->authority)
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
    network->listeners =
        (struct listeners){&network->arena, &network->plan->policy->network, network->log, link, .poller = -1};
    if (!listeners_open(&network->listeners, error))
        return false;
    return !network->plan->intercepts || (write_trust(network, link, error) && hand_over_listeners(network, error));
}

int network_fd(const struct network *network)
{
    if (!network)
        return -1;
    return network->control >= 0 ? network->control : network->listeners.poller;
}

bool network_serve(struct network *network, cordon_error **error)
{
    if (!network || network->finished)
        return true;
    if (network->control < 0)
        return start_proxy(network, error) && hand_over_listeners(network, error);
    return receive(network, deadline_in(PROXY_TIMEOUT), error);
}

static void log_denials(const struct network *network)
{
    size_t shown = 0;
    list_each (entry, &network->denied) {
        if (shown++ == NOTICE_LIMIT) {
            log_notice(network->log, "%zu more denials are in the report (--report FILE)",
                       network->denied.count - NOTICE_LIMIT);
            break;
        }
        bool is_ipv6 = strchr(entry->host, ':') != NULL;
        char port[sizeof ":65535"] = "";
        if (entry->port) /* a refused look-up has none */
            text_format(port, sizeof port, ":%u", entry->port);
        log_notice(network->log, "denied %s%s%s%s: %s%s%s", is_ipv6 ? "[" : "", entry->host, is_ipv6 ? "]" : "", port,
                   entry->reason, *entry->hint ? "; to allow it, add " : "", entry->hint);
    }
    if (network->denied.count > 0 && !groups_setup_has_run(&network->plan->policy->caller))
        log_notice(network->log, "to let builds reach your package registries, run 'cordon setup' once");
    if (network->omitted > 0 && network->denied.count == PROXY_ENTRY_LIMIT)
        log_notice(network->log, "the report had no room for %" PRId64 " more requests", network->omitted);
}

static void log_cap(const struct network *network)
{
    const struct network_policy *policy = &network->plan->policy->network;
    const char *flow = flow_name(network->capped);
    char size[UNITS_TEXT_SIZE];
    units_format_size(size, network->capped == FLOW_SENT ? policy->max_sent : policy->max_received);
    if (network->capped)
        log_notice(network->log, "the network was closed at the cap of %s %s; to allow more, raise --max-%s", size,
                   flow, flow);
}

bool network_catch_up(struct network *network, cordon_error **error)
{
    if (!network || network->finished || network->control < 0)
        return true;
    int64_t deadline = deadline_in(PROXY_TIMEOUT);
    auto_frame struct frame frame = frame_new(PROXY_CATCH_UP, 0);
    if (!frame_send(network->control, &frame, deadline))
        return fail_errno(error, "cannot reach cordon-proxy");
    for (network->is_behind = true; network->is_behind;)
        if (!receive(network, deadline, error))
            return false;
    network->events.lines = network->events.denial_lines = 0;
    return network_events_finish(&network->events, &network->unrecorded);
}

struct network *network_share_open(struct network *whole, const struct log *log, cordon_error **error)
{
    struct network *share = malloc(sizeof *share);
    if (!share) {
        error_set_no_memory(error);
        return NULL;
    }
    *share = (struct network){.plan = whole->plan,
                              .log = log,
                              .process = NO_PROCESS,
                              .control = -1,
                              .listeners = NO_LISTENERS,
                              .capped = whole->capped,
                              .whole = whole,
                              .next = whole->next};
    whole->next = share;
    return share;
}

void network_share_close(struct network *share)
{
    for (struct network *each = share ? share->whole : NULL; each; each = each->next)
        if (each->next == share)
            each->next = share->next;
}

void network_share_log(const struct network *share)
{
    if (!share)
        return;
    log_cap(share);
    log_denials(share);
}

void network_finish(struct network *network)
{
    if (!network || network->finished)
        return;
    network->finished = true;
    listeners_close(&network->listeners);
    if (network->control < 0)
        return;

    int64_t deadline = deadline_in(PROXY_FAREWELL);
    shutdown(network->control, SHUT_WR);
    /* The time that recording takes is not held against the proxy, whose backlog is bounded. */
    while (clock_now() < deadline && receive(network, deadline, NULL))
        if (network->owes_events && !network->unrecorded)
            deadline = deadline_in(PROXY_FAREWELL);
    network_events_settle(&network->events);
    close_fd(&network->control);
    process_finish(&network->process, deadline);
    log_cap(network);
    log_denials(network);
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

static void report_entries(const struct entries *entries, bool *failed, json_object *array)
{
    list_each (entry, entries) {
        json_object *item = json_put_object(failed, array, NULL);
        json_put_text(failed, item, "host", entry->host);
        json_put_number(failed, item, "port", entry->port);
        if (*entry->reason) {
            json_put_text(failed, item, "reason", entry->reason);
            json_put_text(failed, item, "hint", *entry->hint ? entry->hint : NULL);
        } else {
            json_put_number(failed, item, "requests", entry->requests);
        }
    }
}

void network_report(const struct network *network, bool *failed, json_object *object)
{
    json_object *allowed = json_put_array(failed, object, "allowed");
    json_object *denied = json_put_array(failed, object, "denied");
    json_put_number(failed, object, "sent_bytes", network ? network->sent : 0);
    json_put_number(failed, object, "received_bytes", network ? network->received : 0);
    json_put_text(failed, object, "capped", network && network->capped ? flow_name(network->capped) : NULL);
    if (!network)
        return;
    report_entries(&network->allowed, failed, allowed);
    report_entries(&network->denied, failed, denied);
    if (network->omitted > 0)
        json_put_number(failed, object, "omitted", network->omitted);
}

void network_free(struct network *network)
{
    if (!network)
        return;
    listeners_close(&network->listeners);
    network_events_settle(&network->events);
    error_clear(&network->unrecorded);
    close_fd(&network->control);
    process_finish(&network->process, clock_now());
    arena_free(&network->arena);
    free(network);
}
