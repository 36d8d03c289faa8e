#include "image/challenge.h"
#include "image/reference.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

static void a_name_gives_the_host_and_path_of_its_repository(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"tool", "registry-1." DEFAULT_REGISTRY, "library/tool"},
        {"team/tool:1.2", "registry-1." DEFAULT_REGISTRY, "team/tool"},
        {DEFAULT_REGISTRY "/tool", "registry-1." DEFAULT_REGISTRY, "library/tool"},
        {"index." DEFAULT_REGISTRY "/library/tool", "registry-1." DEFAULT_REGISTRY, "library/tool"},
        {"localhost/tool", "localhost", "tool"},
        {"[::1]:5000/a/b:c", "[::1]:5000", "a/b"},
        {"registry.test/a:1@sha256:ab", "registry.test", "a"},
    };
    auto_arena struct arena arena = {0};
    struct reference reference;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(reference_parse(&arena, cases[i][0], &reference, NULL));
        assert_string_equal(reference.host, cases[i][1]);
        assert_string_equal(reference.path, cases[i][2]);
    }
}

static void a_bearer_challenge_is_read_in_any_spelling(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"Bearer realm=\"https://a.test/t\",service=\"s\",scope=\"r:a:pull,push\"", "https://a.test/t", "s",
         "r:a:pull,push"},
        {"bearer  Scope = c , SERVICE=b,realm=a,error=\"x\"", "a", "b", "c"},
        {"Basic realm=\"no\", Bearer realm=\"a\\\"\\\\\", service=\"\",scope=c, Other service=no", "a\"\\", "", "c"},
        {"Bearer realm=a,service=b,scope=c, Bearer realm=no", "a", "b", "c"},
    };
    auto_arena struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct challenge challenge = challenge_parse(&arena, cases[i][0]);
        assert_int_equal(challenge.scheme, CHALLENGE_BEARER);
        assert_string_equal(challenge.realm, cases[i][1]);
        assert_string_equal(challenge.service, cases[i][2]);
        assert_string_equal(challenge.scope, cases[i][3]);
    }
    assert_int_equal(challenge_parse(&arena, "Negotiate, Basic realm=\"Bearer realm=a\"").scheme, CHALLENGE_BASIC);
    assert_int_equal(challenge_parse(&arena, "Bearer service=a").scheme, CHALLENGE_UNKNOWN);
    assert_int_equal(challenge_parse(&arena, "").scheme, CHALLENGE_UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_gives_the_host_and_path_of_its_repository),
        cmocka_unit_test(a_bearer_challenge_is_read_in_any_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
