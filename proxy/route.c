/*
 * getaddrinfo blocks, so each look-up has a thread, which touches only its own slot and then writes the slot's
 * index to a pipe. The slots double as a short-lived cache. Addresses are checked anew for every route.
 */
#include "proxy/route.h"

#include "base/clock.h"
#include "base/text.h"
#include "proxy/loop.h"
#include "proxy/meter.h"

#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>

#define LOOKUP_SLOTS 64
#define ANSWER_LIMIT 32
#define ANSWER_LIFE (30 * SECOND)
#define LOOKUP_STACK ((size_t)512 << 10)

struct lookup {
    char name[HOST_NAME_LIMIT + 1];
    bool is_running;
    pthread_t thread;
    int64_t expiry;
    int problem; /* from getaddrinfo */
    struct address addresses[ANSWER_LIMIT];
    size_t count;
};

static const struct network_policy *policy;
static struct lookup lookups[LOOKUP_SLOTS];
static LIST_HEAD(, route) waiting;
static int finished[2];
static struct arena hop_memory;
static struct hop plain_hop, secure_hop;

const struct destination *route_peer(const struct route *route)
{
    return route->hop ? &route->hop->destination : &route->destination;
}

bool address_from_socket(const struct sockaddr *from, struct address *address)
{
    const union socket_address *both = (const void *)from;
    *address = (struct address){{[10] = 0xff, 0xff}};
    if (from->sa_family == AF_INET)
        memcpy(address->bytes + 12, &both->ipv4.sin_addr, 4);
    else if (from->sa_family == AF_INET6)
        memcpy(address->bytes, &both->ipv6.sin6_addr, 16);
    return from->sa_family == AF_INET || from->sa_family == AF_INET6;
}

socklen_t address_to_socket(const struct address *address, uint16_t port, union socket_address *out)
{
    if (address_is_ipv4(address)) {
        out->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&out->ipv4.sin_addr, address->bytes + 12, 4);
        return sizeof out->ipv4;
    }
    out->ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&out->ipv6.sin6_addr, address->bytes, 16);
    return sizeof out->ipv6;
}

static void *look_up(void *argument)
{
    struct lookup *lookup = argument;
    struct addrinfo *answers = NULL;
    lookup->count = 0;
    lookup->problem = getaddrinfo(lookup->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers);
    for (const struct addrinfo *each = answers; each && lookup->count < ANSWER_LIMIT; each = each->ai_next)
        lookup->count += address_from_socket(each->ai_addr, &lookup->addresses[lookup->count]);
    if (answers)
        freeaddrinfo(answers);

    unsigned char index = (unsigned char)(lookup - lookups);
    while (write(finished[1], &index, 1) < 0 && errno == EINTR)
        continue;
    return NULL;
}

static void fail_route(struct route *route, const char *why)
{
    events_allowed(&route->destination);
    route->status = 502;
    text_format(route->explanation, sizeof route->explanation, "cannot resolve %s%s: %s",
                route->hop ? "the upstream proxy " : "", route_peer(route)->host, why);
}

/* The user chose the upstream proxy, so its address is trusted. Behind it, only a literal address can be checked. */
static bool may_use(const struct route *route, const struct address *address, struct denial *denial)
{
    const struct destination *destination = &route->destination;
    if (!route->hop)
        return match_address(policy, destination, address, denial);
    return !destination->is_address || match_address(policy, destination, &destination->address, denial);
}

bool route_is_allowed(const struct route *route, struct denial *denial)
{
    for (size_t i = 0; i < route->count; i++)
        if (!may_use(route, &route->addresses[i], denial))
            return false;
    return true;
}

static void check_addresses(struct route *route, const struct address *addresses, size_t count)
{
    /* From the last to the first, so that a denial names the address that would have been tried first. */
    bool passes[ANSWER_LIMIT];
    struct denial denial;
    for (size_t i = count; i-- > 0;)
        passes[i] = may_use(route, &addresses[i], &denial);
    for (size_t i = 0; i < count && route->count < ROUTE_ADDRESS_LIMIT; i++)
        if (passes[i])
            route->addresses[route->count++] = addresses[i];

    if (route->count > 0) {
        events_allowed(&route->destination);
        return;
    }
    route->status = 403;
    events_denied(&route->destination, &denial);
    denial_explain(&route->destination, &denial, route->explanation, sizeof route->explanation);
}

static void use_answer(struct route *route, const struct lookup *lookup)
{
    if (lookup->count > 0)
        check_addresses(route, lookup->addresses, lookup->count);
    else
        fail_route(route, gai_strerror(lookup->problem ? lookup->problem : EAI_NODATA));
}

static bool start_thread(struct lookup *lookup)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, LOOKUP_STACK);
    lookup->is_running = pthread_create(&lookup->thread, &attributes, look_up, lookup) == 0;
    pthread_attr_destroy(&attributes);
    return lookup->is_running;
}

/* True if the route is filled. While every slot is busy, it waits for one. */
static bool ask(struct route *route)
{
    struct lookup *oldest = NULL;
    int64_t now = clock_now();
    for (struct lookup *lookup = lookups; lookup < lookups + LOOKUP_SLOTS; lookup++) {
        bool is_same = text_equal(lookup->name, route_peer(route)->host);
        if (is_same && lookup->is_running)
            return false;
        if (is_same && now < lookup->expiry) {
            use_answer(route, lookup);
            return true;
        }
        if (!lookup->is_running && (!oldest || lookup->expiry < oldest->expiry))
            oldest = lookup;
    }
    if (!oldest)
        return false;
    memcpy(oldest->name, route_peer(route)->host, sizeof oldest->name);
    oldest->expiry = 0;
    if (start_thread(oldest))
        return false;
    fail_route(route, "no thread can be started");
    return true;
}

static void lookup_finished(void *context, int fd, uint32_t events)
{
    (void)context, (void)events;
    unsigned char index;
    if (read(fd, &index, 1) != 1)
        return;
    struct lookup *lookup = &lookups[index];
    pthread_join(lookup->thread, NULL);
    lookup->is_running = false;
    /* A failed look-up is cached only until the routes that wait for it have been told. */
    lookup->expiry = deadline_in(lookup->count > 0 ? ANSWER_LIFE : SECOND / 4);

    /* Routes that wait for this name are served first, since the other routes may reuse its slot. */
    for (int pass = 0; pass < 2; pass++) {
        for (struct route *route = LIST_FIRST(&waiting), *next; route; route = next) {
            next = LIST_NEXT(route, waiters);
            if ((pass == 1 || text_equal(route_peer(route)->host, lookup->name)) && ask(route)) {
                route_cancel(route);
                route->found(route->context);
            }
        }
    }
}

bool routes_start(const struct network_policy *given_policy)
{
    policy = given_policy;
    if ((*policy->chain.plain && !hop_parse(&hop_memory, policy->chain.plain, &plain_hop, NULL)) ||
        (*policy->chain.secure && !hop_parse(&hop_memory, policy->chain.secure, &secure_hop, NULL)))
        return false;
    return pipe2(finished, O_CLOEXEC | O_NONBLOCK) == 0 && loop_watch(finished[0], EPOLLIN, lookup_finished, NULL);
}

bool route_find(struct route *route)
{
    const struct hop *hop = route->is_plain_http ? &plain_hop : &secure_hop;
    route->hop = hop->destination.port && !chain_is_bypassed(policy, &route->destination) ? hop : NULL;

    /* Under a wildcard rule, a look-up can leak data in the name, so it is metered too. */
    if (!meter_take(FLOW_SENT, strlen(route->destination.host))) {
        route->status = 403;
        events_denied(&route->destination, meter_denial());
        denial_explain(&route->destination, meter_denial(), route->explanation, sizeof route->explanation);
        return true;
    }
    struct address known[ANSWER_LIMIT];
    size_t count = 0;
    if (route_peer(route)->is_address)
        known[count++] = route_peer(route)->address;
    list_each (pin, &policy->resolve)
        if (count < ANSWER_LIMIT && !route_peer(route)->is_address && text_equal(pin->name, route_peer(route)->host))
            known[count++] = pin->address;

    if (count > 0) {
        check_addresses(route, known, count);
        return true;
    }
    if (ask(route))
        return true;
    route->is_waiting = true;
    LIST_INSERT_HEAD(&waiting, route, waiters);
    return false;
}

void route_cancel(struct route *route)
{
    if (route->is_waiting)
        LIST_REMOVE(route, waiters);
    route->is_waiting = false;
}
