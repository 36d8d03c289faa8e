#include "tools/setup_query.h"
#include "unit.h"

#include <string.h>

static bool may_grant(const char *name, const char *resolved, bool is_configured)
{
    struct destination host;
    struct address address;
    assert_true(destination_parse(name, strlen(name), 443, &host));
    assert_true(address_parse(resolved, &address));
    return query_may_grant(&host, &address, is_configured);
}

static void only_addresses_that_a_mirror_could_have_are_granted(void **state)
{
    (void)state;
    assert_true(may_grant("files.test", "10.1.2.3", false));
    assert_true(may_grant("10.1.2.3", "10.1.2.3", true));
    assert_false(may_grant("10.1.2.3", "10.1.2.3", false));
    assert_true(may_grant("mirror.test", "::1", true));
    assert_false(may_grant("mirror.test", "127.0.0.1", false));
    assert_false(may_grant("mirror.test", "169.254.169.254", true));
    assert_false(may_grant("mirror.test", "fe80::1", true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_addresses_that_a_mirror_could_have_are_granted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
