/* Silent connections are closed when their time is up and not before. The sweeps are told what time it is. */
#include "base/fd.h"
#include "proxy/acceptor.h"
#include "proxy/bounds.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/route.h"
#include "proxy/tunnel.h"
#include "unit.h"
#include "wire/frame.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

static struct arena arena;
static struct network_policy policy;

static int listen_on_loopback(union socket_address *address)
{
    address->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, &address->any, sizeof address->ipv4), 0);
    assert_int_equal(listen(fd, 1), 0);
    assert_int_equal(getsockname(fd, &address->any, &(socklen_t){sizeof *address}), 0);
    return fd;
}

static bool is_closed(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, milliseconds) == 1;
}

static void assert_closed_after(int fd, void (*sweep)(int64_t), int64_t start, int64_t timeout)
{
    loop_take_expiry();
    sweep(start + timeout - SECOND);
    assert_in_range(loop_take_expiry(), start + timeout, deadline_in(timeout));
    assert_false(is_closed(fd, 0));
    sweep(deadline_in(timeout));
    assert_true(is_closed(fd, 5000));
}

UNIT_CASE(a_client_that_never_speaks_has_30_seconds)
{
    union socket_address address;
    int64_t start = clock_now();
    assert_true(acceptor_open(listen_on_loopback(&address)));
    auto_close int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(client, &address.any, sizeof address.ipv4), 0);
    acceptor_update_watch();
    loop_iterate(deadline_in(5 * SECOND));
    assert_closed_after(client, acceptor_expire, start, 30 * SECOND);
}

UNIT_CASE(a_silent_tunnel_has_an_hour)
{
    union socket_address address;
    int64_t start = clock_now();
    int server = listen_on_loopback(&address);
    char host[32];
    (void)snprintf(host, sizeof host, "127.0.0.1:%u", ntohs(address.ipv4.sin_port));
    struct rule rule;
    struct destination destination;
    assert_true(rule_parse(&arena, host, &rule, NULL) && destination_parse(host, strlen(host), 0, &destination));
    list_add(&arena, &policy.allow, rule);

    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    auto_close int client = pair[0];
    tunnel_open(pair[1], &destination);
    loop_iterate(deadline_in(5 * SECOND));
    assert_closed_after(client, tunnels_expire, start, 3600 * SECOND);
    assert_int_equal(tunnel_count(), 0);
    close(server);
}

static bool reports_traffic(void)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    auto_close int manager = pair[0];
    meter_flush(pair[1], false);
    close(pair[1]);
    auto_frame struct frame frame = frame_new(0, 0);
    return frame_receive(manager, &frame, FRAME_LIMIT, deadline_in(5 * SECOND)) && frame.type == PROXY_TRAFFIC;
}

UNIT_CASE(a_connection_or_a_byte_is_reported_once_and_silence_never)
{
    union socket_address address;
    reports_traffic();
    assert_true(acceptor_open(listen_on_loopback(&address)));
    acceptor_update_watch();
    assert_false(reports_traffic());

    auto_close int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(client, &address.any, sizeof address.ipv4), 0);
    loop_iterate(deadline_in(5 * SECOND));
    assert_true(reports_traffic());
    assert_false(reports_traffic());

    for (enum flow flow = FLOW_NONE; flow < FLOW_COUNT; flow++) {
        assert_true(meter_take(flow, 1));
        assert_true(reports_traffic());
        assert_false(reports_traffic());
    }
}

static int start_proxy(void **state)
{
    (void)state;
    policy.chain.plain = policy.chain.secure = "";
    tunnels_start(&policy);
    return loop_start() && routes_start(&policy) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_that_never_speaks_has_30_seconds),
        cmocka_unit_test(a_silent_tunnel_has_an_hour),
        cmocka_unit_test(a_connection_or_a_byte_is_reported_once_and_silence_never),
    };
    return cmocka_run_group_tests(tests, start_proxy, NULL);
}
