#include "backend/docker/mount_table.h"
#include "base/base64.h"
#include "engine/engine.h"
#include "image/reference.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

static void an_image_name_always_has_one_version(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"alpine", DEFAULT_REGISTRY, "alpine", "latest"},
        {"team/tool:1.2", DEFAULT_REGISTRY, "team/tool", "1.2"},
        {"localhost/tool", "localhost", "localhost/tool", "latest"},
        {"registry.test:5000/a/b", "registry.test:5000", "registry.test:5000/a/b", "latest"},
        {"registry.test/a:1@sha256:ab", "registry.test", "registry.test/a", "sha256:ab"},
    };
    auto_arena struct arena arena = {0};
    struct reference reference;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(reference_parse(&arena, cases[i][0], &reference, NULL));
        assert_string_equal(reference.registry, cases[i][1]);
        assert_string_equal(reference.repository, cases[i][2]);
        assert_string_equal(reference.version, cases[i][3]);
    }
    static const char *const bad[] = {"", "a:", "a@", "a:@b", "a b", "a?b", "../a", "a/../b", "a\r\nb", "/a", "a//b"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(reference_parse(&arena, bad[i], &reference, NULL));
}

static void text_is_encoded_as_the_engine_expects(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    static const char *const cases[][3] = {
        {"", "", ""}, {"f", "Zg==", "Zg=="}, {"fo", "Zm8=", "Zm8"}, {"\xfb\xff\xfe", "-__-", "+//+"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(base64url_encode(&arena, cases[i][0]), cases[i][1]);
        assert_string_equal(base64_decode(&arena, cases[i][2]), cases[i][0]);
    }
    assert_null(base64_decode(&arena, "Zg==x"));
    assert_null(base64_decode(&arena, "Z"));
    assert_string_equal(url_escape(&arena, "a/b c&d=\xc3\xa9", "/"), "a/b%20c%26d%3D%C3%A9");
}

static void mounts_are_read_with_escapes_and_the_topmost_wins(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct mount_table table = mount_table_parse(&arena, "disk /a\\040b\\134 ext4 rw 0 0\n"
                                                         " /a\\040b\\134 tmpfs ro,nosuid,size=8k,mode=700 0 0\n"
                                                         "cut /short\n");
    assert_int_equal(table.count, 2);
    assert_true(table.items[0].writable);
    const struct mounted *top = mount_table_find(&table, "/a b\\");
    assert_ptr_equal(top, &table.items[1]);
    assert_false(top->writable);
    assert_int_equal(top->size, 8192);
}

static void only_a_passing_failure_is_worth_another_try(void **state)
{
    (void)state;
    assert_true(failure_may_pass(500, "device or resource busy"));
    assert_true(failure_may_pass(503, ""));
    assert_false(failure_may_pass(400, "bad parameter"));
    assert_false(failure_may_pass(500, "exec: Permission denied"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_image_name_always_has_one_version),
        cmocka_unit_test(text_is_encoded_as_the_engine_expects),
        cmocka_unit_test(mounts_are_read_with_escapes_and_the_topmost_wins),
        cmocka_unit_test(only_a_passing_failure_is_worth_another_try),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
