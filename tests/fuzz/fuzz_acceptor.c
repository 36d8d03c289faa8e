/* A connection to the proxy, in parts. CONNECT to a.test:1 is inspected, and then every request is denied. */
#include "proxy/acceptor.h"
#include "proxy/authority.h"
#include "proxy/events.h"
#include "proxy/loop.h"
#include "proxy/route.h"
#include "proxy/server.h"
#include "proxy/tls.h"
#include "proxy/tunnel.h"
#include "tests/fuzz/fuzz.h"

#include <sys/un.h>

static struct arena arena;
static struct settings settings;
static const struct sockaddr_un address = {AF_UNIX, "acceptor"};

static void add_rule(struct rules *rules, const char *text)
{
    struct rule rule;
    REQUIRE(rule_parse(&arena, text, &rule, NULL));
    list_add(&arena, rules, rule);
}

static void start(void)
{
    auto_buffer struct buffer certificate = BUFFER_UP_TO(8192);
    add_rule(&settings.policy.allow, "GET a.test:1/never/*");
    add_rule(&settings.policy.deny, "a.test/never/*");
    list_add(&arena, &settings.policy.resolve, {"a.test", {{[10] = 0xff, 0xff, 127, 0, 0, 1}}});
    settings.policy.chain = (struct chain){"", .secure = ""};
    tls_start(&settings);
    tunnels_start(&settings.policy);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(chdir(scratch()) == 0 && bind(listener, (const struct sockaddr *)&address, sizeof address) == 0);
    REQUIRE(listen(listener, 1) == 0 && authority_start(&certificate) && loop_start() && acceptor_open(listener));
    REQUIRE(routes_start(&settings.policy) && server_start(&arena, &settings, NULL));
}

static void run_loop(void)
{
    for (int i = 0; i < 6; i++) {
        acceptor_update_watch();
        loop_iterate(0);
        server_run();
    }
}

FUZZ(bytes, length)
{
    if (!settings.policy.allow.count)
        start();
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(connect(client, (const struct sockaddr *)&address, sizeof address) == 0);
    for (struct parts rest = {bytes, length}; rest.length > 0; run_loop()) {
        struct parts part = next_part(&rest);
        send(client, part.bytes, part.length, MSG_NOSIGNAL);
    }
    char reply[1 << 16] = "";
    recv(client, reply, sizeof reply - 1, 0);
    REQUIRE(!text_after(reply, "HTTP/1.1 502")); /* which would mean that a request was let through */
    close(client);
    run_loop();
    acceptor_expire(NO_DEADLINE);
    tunnels_expire(NO_DEADLINE);
    run_loop();
}
