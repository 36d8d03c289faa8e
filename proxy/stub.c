/* The first query for an allowed name waits while the manager assigns an address and opens listeners on it. */
#include "proxy/stub.h"

#include "base/text.h"
#include "proxy/approval.h"
#include "proxy/bounds.h"
#include "proxy/dns.h"
#include "proxy/events.h"
#include "proxy/inside.h"
#include "proxy/loop.h"
#include "wire/proxy_messages.h"

#include <sys/socket.h>

#define WAITING_LIMIT 64 /* more wait in the socket */

struct lookup {
    struct dns_query query;
    struct sockaddr_storage from; /* of any family; it is only handed back */
    socklen_t from_size;
    bool awaits_address;
    struct approval_wait approval;
};

struct known_name {
    char name[HOST_NAME_LIMIT + 1];
    struct address address;
};

static const struct network_policy *policy;
static int stub = -1;
static struct lookup lookups[WAITING_LIMIT];
static struct known_name known[PROXY_NAME_LIMIT];
static size_t known_count;

static void answer(const struct lookup *lookup, ns_rcode code, const struct address *address)
{
    unsigned char bytes[DNS_ANSWER_SIZE];
    size_t length = dns_answer(&lookup->query, code, address, bytes);
    sendto(stub, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL, (const struct sockaddr *)&lookup->from, lookup->from_size);
}

/* The ports are sent too, since the caller may have approved a rule that the manager's policy lacks. */
static bool ask_manager(const char *name, const struct name_ports *ports)
{
    for (const struct lookup *each = lookups; each < lookups + WAITING_LIMIT; each++)
        if (each->awaits_address && text_equal(each->query.name, name))
            return true;
    auto_frame struct frame frame = frame_new(PROXY_WANTS_NAME, 0);
    frame_add_text(&frame, name);
    frame_add_number(&frame, ports->count);
    for (size_t i = 0; i < ports->count; i++)
        frame_add_number(&frame, ports->items[i]);
    return frame_send(PROXY_CONTROL_FD, &frame, deadline_in(OPENING_TIMEOUT));
}

static void resolve(struct lookup *lookup)
{
    const char *name = lookup->query.name;
    for (size_t i = 0; i < known_count; i++) {
        if (text_equal(known[i].name, name)) {
            answer(lookup, ns_r_noerror, &known[i].address);
            return;
        }
    }
    struct destination destination = {0};
    struct name_ports ports;
    struct denial denial;
    memcpy(destination.host, name, sizeof destination.host);
    bool is_allowed = match_name(policy, name, &ports, &denial);
    if (!is_allowed && inside_has_name(name)) {
        answer(lookup, ns_r_noerror, &INSIDE_LOOPBACK);
    } else if (!is_allowed) {
        if (approval_await(&lookup->approval, &destination))
            return;
        events_denied(&destination, &denial);
        answer(lookup, ns_r_nxdomain, NULL);
    } else if (!lookup->query.wants_ipv4) {
        answer(lookup, ns_r_noerror, NULL);
    } else if (ask_manager(name, &ports)) {
        lookup->awaits_address = true;
    } else {
        answer(lookup, ns_r_servfail, NULL);
    }
}

static struct lookup *unused_lookup(void)
{
    for (struct lookup *each = lookups; each < lookups + WAITING_LIMIT; each++)
        if (!each->awaits_address && !each->approval.question)
            return each;
    return NULL;
}

static loop_handler read_query;

static bool update_watch(void)
{
    return loop_watch(stub, unused_lookup() ? EPOLLIN : 0, read_query, NULL);
}

static void resolve_again(void *lookup)
{
    resolve(lookup);
    update_watch();
}

static void read_query(void *context, int fd, uint32_t events)
{
    (void)context, (void)events;
    unsigned char bytes[NS_PACKETSZ];
    struct lookup *lookup = unused_lookup();
    if (!lookup)
        return;
    *lookup =
        (struct lookup){.from_size = sizeof lookup->from, .approval = {.decided = resolve_again, .context = lookup}};
    ssize_t length =
        recvfrom(fd, bytes, sizeof bytes, MSG_DONTWAIT, (struct sockaddr *)&lookup->from, &lookup->from_size);
    if (length < 0 || !dns_parse(bytes, (size_t)length, &lookup->query))
        return;
    if (lookup->query.problem)
        answer(lookup, lookup->query.problem, NULL);
    else
        resolve(lookup);
    update_watch();
}

bool stub_open(int given_socket, const struct network_policy *given_policy)
{
    loop_close(&stub);
    stub = given_socket;
    policy = given_policy;
    return update_watch();
}

bool stub_add_name(struct frame *frame)
{
    struct known_name entry;
    if (!text_format(entry.name, sizeof entry.name, "%s", frame_text(frame)))
        return false;
    bool has_address = address_parse(frame_text(frame), &entry.address);
    if (has_address && known_count < PROXY_NAME_LIMIT)
        known[known_count++] = entry;

    for (struct lookup *each = lookups; each < lookups + WAITING_LIMIT; each++) {
        if (each->awaits_address && text_equal(each->query.name, entry.name)) {
            answer(each, has_address ? ns_r_noerror : ns_r_servfail, has_address ? &entry.address : NULL);
            each->awaits_address = false;
        }
    }
    return frame_is_whole(frame) && update_watch();
}
