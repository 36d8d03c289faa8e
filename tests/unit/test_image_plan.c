#include "plan/account.h"
#include "plan/apt_sources.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define PASSWD "# a:x:5:5\nbroken\napp:x:1000:1001::/home/app:/bin/sh\r\nhuge:x:4294967296:0\nlast:x:7:8"
#define GROUP "staff:x:50:apple,app\nother:x:51:ap\n"

static const char *describe(struct arena *arena, const char *user)
{
    struct account account;
    if (!account_find(arena, PASSWD, GROUP, user, &account, NULL))
        return "refused";
    const char *text = arena_format(arena, "%u:%u %s", account.uid, account.gid, account.home);
    list_each (group, &account.groups)
        text = arena_format(arena, "%s %u", text, *group);
    return text;
}

static void users_are_found_as_engines_find_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"app", "1000:1001 /home/app 50"},
        {"1000", "1000:1001 /home/app 50"},
        {"app:other", "1000:51 /home/app"},
        {"root", "0:0 /root"},
        {"5", "5:0 /"},
        {"5:6", "5:6 /"},
        {"last", "7:8 /"},
        {"huge", "refused"},
        {"broken", "refused"},
        {"4294967296", "refused"},
        {"app:absent", "refused"},
    };
    auto_arena struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(describe(&arena, cases[i][0]), cases[i][1]);
}

static void only_denied_sources_give_way_to_a_mirror(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct network_policy network = {.enabled = true};
    struct rule rule;
    assert_true(rule_parse(&arena, "mirror.test", &rule, NULL));
    list_add(&arena, &network.allow, rule);
    const char *host = "deb http://closed.test/os one main\ndeb [a=b c=d] http://mirror.test/os one main\n\n"
                       "Suites: one-security\nURIs: https://mirror.test/fixes\n";
    assert_string_equal(apt_sources_redirect(&arena, &network,
                                             "URIs: http://far.test/os/\nSuites: two\n\n"
                                             "URIs: http://far.test/x\nSuites: one-security\n\n"
                                             "URIs: http://far.test/tool\nSuites: stable\n",
                                             host),
                        "URIs: http://mirror.test/os\nSuites: two\n\n"
                        "URIs: https://mirror.test/fixes\nSuites: one-security\n\n"
                        "URIs: http://far.test/tool\nSuites: stable\n");
    assert_null(
        apt_sources_redirect(&arena, &network, "deb http://mirror.test/own one main\ndeb file:/os one\ndeb [", host));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(users_are_found_as_engines_find_them),
        cmocka_unit_test(only_denied_sources_give_way_to_a_mirror),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
