#include "base/text.h"
#include "policy/amendments.h"
#include "policy/chain.h"
#include "policy/match.h"
#include "policy/rule_index.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

/* Rules are separated by '|'. */
static struct rules rules_of(struct arena *arena, const char *text)
{
    struct strings texts = {0};
    struct rules rules = {0};
    strings_split(arena, &texts, text, "|");
    list_each (each, &texts) {
        struct rule rule;
        assert_true(rule_parse(arena, *each, &rule, NULL));
        list_add(arena, &rules, rule);
    }
    return rules;
}

static struct network_policy policy_of(struct arena *arena, const char *allow, const char *deny)
{
    return (struct network_policy){.allow = rules_of(arena, allow), .deny = rules_of(arena, deny)};
}

static struct destination destination_of(const char *text)
{
    struct destination destination;
    assert_true(destination_parse(text, strlen(text), 443, &destination));
    return destination;
}

static struct address address_of(const char *text)
{
    struct address address;
    assert_true(address_parse(text, &address));
    return address;
}

static void destinations_are_matched_by_name_and_port_and_deny_wins(void **state)
{
    (void)state;
    static const struct {
        const char *allow, *deny, *destination;
        enum access access;
        const char *hint;
    } cases[] = {
        {"", "", "example.com", ACCESS_DENIED, "--allow example.com"},
        {"example.com", "", "EXAMPLE.com.:80", ACCESS_OPEN, ""},
        {"example.com", "", "example.com:22", ACCESS_DENIED, "--allow example.com:22"},
        {"example.com:22", "", "example.com:22", ACCESS_OPEN, ""},
        {"example.com:22", "", "example.com", ACCESS_DENIED, "--allow example.com"},
        {"example.com", "", "a.example.com", ACCESS_DENIED, "--allow a.example.com"},
        {"*.example.com", "", "a.b.example.com", ACCESS_OPEN, ""},
        {"*.example.com", "", "example.com", ACCESS_DENIED, "--allow example.com"},
        {"*.a.test", "", "aa.test", ACCESS_DENIED, "--allow aa.test"},
        {"*|a.test:22", "a.test", "a.test:22", ACCESS_DENIED, ""},
        {"*", "a.test", "b.test", ACCESS_OPEN, ""},
        {"10.0.0.0/8", "", "[::ffff:10.1.2.3]", ACCESS_OPEN, ""},
        {"10.0.0.0/8", "", "11.0.0.1", ACCESS_DENIED, "--allow 11.0.0.1"},
        {"", "", "[2001:DB8::1]:8080", ACCESS_DENIED, "--allow '[2001:db8::1]:8080'"},
        {"GET a.test", "", "a.test", ACCESS_INSPECTED, ""},
        {"GET a.test|a.test", "", "a.test", ACCESS_OPEN, ""},
        {"a.test", "a.test/admin", "a.test", ACCESS_INSPECTED, ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_arena struct arena arena = {0};
        struct network_policy policy = policy_of(&arena, cases[i].allow, cases[i].deny);
        struct destination destination = destination_of(cases[i].destination);
        struct denial denial = {0};
        if (match_destination(&policy, &destination, &denial) != cases[i].access)
            fail_msg("%s under '%s'", cases[i].destination, cases[i].allow);
        assert_string_equal(denial.hint, cases[i].hint);
    }
}

static void a_host_that_could_be_read_two_ways_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {"",           ".",          "a..test",   "2130706433", "0x7f.1",
                                        "127.1",      "0177.0.0.1", "a.test:",   "a.test:0",   "a.test:65536",
                                        "a.test:+80", "u@a.test",   "a.test/x",  "a b.test",   "::1",
                                        "[::1",       "[::1]x",     "a%2e.test", "a,DNS.test", "[fe80::1%1]"};
    struct destination destination;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (destination_parse(texts[i], strlen(texts[i]), 443, &destination))
            fail_msg("accepted '%s'", texts[i]);
    assert_false(destination_parse("a.test\0b", 8, 443, &destination));
    assert_true(destination_parse("a.test\0b", 6, 443, &destination));
}

static void a_path_must_be_allowed_however_a_server_reads_it(void **state)
{
    (void)state;
    static const char *const allowed[] = {"/v1/",      "/v1/a?x=/../..", "/%761/a", "/v1/a/../b",
                                          "/v1/a%2Fb", "/v1/.a",         "/exact"};
    static const char *const denied[] = {
        "/v1",        "/v1/..",          "/v1/../x",      "/v1/%2e%2e/x",    "/v1/..%2fx",  "/v1//../x",
        "/v1/..;/x",  "/v1/..\\x",       "/x/../v1/a",    "/v1/a%2Fb/../..", "/v1/admin",   "/v1/admin/",
        "/v1//admin", "/v1/./admin?x=1", "/v1/admin;a=b", "/v1/%61dmin",     "/exact/more", "/v1/a/../admin"};
    auto_arena struct arena arena = {0};
    struct network_policy policy = policy_of(&arena, "GET,HEAD a.test/v1/*|a.test/exact", "a.test/v1/admin");
    struct destination destination = destination_of("a.test");
    struct denial denial;
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        if (!match_request(&policy, &destination, "GET", allowed[i], &denial))
            fail_msg("denied %s", allowed[i]);
    for (size_t i = 0; i < COUNT_OF(denied); i++)
        if (match_request(&policy, &destination, "GET", denied[i], &denial))
            fail_msg("allowed %s", denied[i]);
}

static void a_star_between_slashes_is_one_segment(void **state)
{
    (void)state;
    static const char *const allowed[] = {"/a/b.git/pull", "/a/b/pull?x=/y", "/%61/b/pull"};
    static const char *const denied[] = {"/a/pull",         "/a/b/c/pull",   "/a//pull",        "/a/../pull",
                                         "/a/%2e%2e/pull",  "/a/b%2Fc/pull", "/a/b\\c/pull",    "/a/b/pull/../push",
                                         "/a/b/push?/pull", "/a/b/pulls",    "/a/private/pull", "/a/%70rivate/pull"};
    auto_arena struct arena arena = {0};
    struct network_policy policy = policy_of(&arena, "POST a.test/*/*/pull", "a.test/*/private/*");
    struct destination destination = destination_of("a.test");
    struct denial denial;
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        if (!match_request(&policy, &destination, "POST", allowed[i], &denial))
            fail_msg("denied %s", allowed[i]);
    for (size_t i = 0; i < COUNT_OF(denied); i++)
        if (match_request(&policy, &destination, "POST", denied[i], &denial))
            fail_msg("allowed %s", denied[i]);
}

static void the_hint_for_a_request_is_safe_to_paste_and_holds_no_query(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct network_policy policy = policy_of(&arena, "GET a.test|b.test", "DELETE b.test");
    struct destination a = destination_of("a.test");
    struct destination b = destination_of("b.test");
    struct denial denial;
    assert_false(match_request(&policy, &a, "POST", "/x?key=1", &denial));
    assert_string_equal(denial.hint, "--allow 'POST a.test/x'");
    assert_false(match_request(&policy, &a, "POST", "/x';id;'", &denial));
    assert_string_equal(denial.hint, "--allow 'POST a.test'");
    assert_false(match_request(&policy, &a, "'`id`'", "/", &denial));
    assert_string_equal(denial.hint, "--allow a.test");
    assert_false(match_request(&policy, &b, "delete", "/", &denial));
    assert_true(match_request(&policy, &b, "POST", "/", &denial));
}

static void addresses_are_classed_by_where_they_lead(void **state)
{
    (void)state;
    static const char *const classes[] = {
        [ADDRESS_PUBLIC] = "192.0.2.1 172.15.255.255 172.32.0.0 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1 "
                           "64:ff9b::192.0.2.1 2002:c000:201::",
        [ADDRESS_PRIVATE] = "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1 "
                            "64:ff9b::10.0.0.1 2002:a00:1::",
        [ADDRESS_LOCAL] =
            "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255 :: ::1 "
            "fe80::1 ff02::1 fd00:ec2::254 ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:127.0.0.1 "
            "64:ff9b::169.254.169.254 64:ff9b:1::1 2002:7f00:1::",
    };
    auto_arena struct arena arena = {0};
    for (size_t class = 0; class < COUNT_OF(classes); class ++) {
        struct strings texts = {0};
        strings_split(&arena, &texts, classes[class], " ");
        list_each (text, &texts) {
            struct address address = address_of(*text);
            if (address_classify(&address) != class)
                fail_msg("%s", *text);
        }
    }
}

static void a_resolved_address_that_is_not_public_needs_its_own_permission(void **state)
{
    (void)state;
    static const struct {
        const char *allow, *deny, *address;
        bool allow_private, is_pinned, passes;
    } cases[] = {
        {"*", "", "192.0.2.1", .passes = true},
        {"*", "192.0.2.0/24", "192.0.2.1", .passes = false},
        {"*", "192.0.2.0/24", "64:ff9b::192.0.2.1", .passes = false},
        {"*", "", "10.0.0.1", .passes = false},
        {"*", "", "10.0.0.1", .allow_private = true, .passes = true},
        {"*|10.0.0.0/8", "", "10.0.0.1", .passes = true},
        {"*|GET 10.0.0.1", "", "10.0.0.1", .passes = false},
        {"*|0.0.0.0/0", "", "169.254.169.254", .allow_private = true, .passes = false},
        {"*|127.0.0.1", "", "127.0.0.1", .passes = true},
        {"*|127.0.0.1:5432", "", "127.0.0.1", .passes = false},
        {"*", "", "127.0.0.1", .is_pinned = true, .passes = true},
        {"*", "127.0.0.1", "127.0.0.1", .is_pinned = true, .passes = false},
    };
    struct destination destination = destination_of("a.test");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_arena struct arena arena = {0};
        struct network_policy policy = policy_of(&arena, cases[i].allow, cases[i].deny);
        struct address address = address_of(cases[i].address);
        policy.allow_private = cases[i].allow_private;
        list_add(&arena, &policy.resolve, {cases[i].is_pinned ? "a.test" : "b.test", address});
        struct denial denial;
        if (match_address(&policy, &destination, &address, &denial) != cases[i].passes)
            fail_msg("%s under '%s'", cases[i].address, cases[i].allow);
    }
}

static void the_hint_for_a_private_address_keeps_the_names_methods_and_paths(void **state)
{
    (void)state;
    static const struct {
        const char *allow, *deny, *address, *remedy;
    } cases[] = {
        {"a.test", "", "10.0.0.1", "run on the host: cordon allow dev 10.0.0.1"},
        {"GET a.test", "", "10.0.0.1", "stop dev and start it again with --resolve a.test=10.0.0.1"},
        {"a.test/open", "", "fd00::1", "stop dev and start it again with --resolve a.test=fd00::1"},
        {"*", "a.test/admin", "10.0.0.1", "stop dev and start it again with --resolve a.test=10.0.0.1"},
    };
    struct destination destination = destination_of("a.test");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_arena struct arena arena = {0};
        struct network_policy policy = policy_of(&arena, cases[i].allow, cases[i].deny);
        struct address address = address_of(cases[i].address);
        struct denial denial;
        char remedy[REMEDY_SIZE];
        assert_false(match_address(&policy, &destination, &address, &denial));
        denial_remedy(denial.hint, "dev", remedy);
        assert_string_equal(remedy, arena_format(&arena, "; to allow it, %s", cases[i].remedy));
    }
}

static void a_server_name_is_no_way_to_another_host(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct network_policy policy = policy_of(&arena, "a.test|192.0.2.1", "denied.test");
    struct destination name = destination_of("a.test");
    struct destination address = destination_of("192.0.2.1");
    struct denial denial;
    assert_true(match_server_name(&policy, &name, "A.test", &denial));
    assert_false(match_server_name(&policy, &name, "b.test", &denial));
    assert_false(match_server_name(&policy, &name, "a.test:1", &denial));
    assert_true(match_server_name(&policy, &address, "b.test", &denial));
    assert_false(match_server_name(&policy, &address, "denied.test", &denial));
}

static void no_proxy_is_read_as_other_tools_read_it(void **state)
{
    (void)state;
    static const struct {
        const char *entry, *destination;
        bool is_direct;
    } cases[] = {
        {"a.test", "a.test:443", true},       {"A.test.", "b.a.test:443", true},
        {".a.test", "a.test:443", true},      {"*.a.test", "b.a.test:443", true},
        {"a.test", "ba.test:443", false},     {"a.test:80", "a.test:443", false},
        {"a.test:443", "a.test:443", true},   {"10.0.0.0/8", "10.1.2.3:80", true},
        {"10.0.0.0/8", "11.1.2.3:80", false}, {"10.0.0.0/33", "10.0.0.0:80", false},
        {"10.0.0.0/", "11.0.0.0:80", false},  {"10.1.2.3:80", "10.1.2.3:80", true},
        {"fc00::/7", "[fd00::1]:80", true},   {"[fd00::1]", "[fd00::1]:80", true},
        {"2.3", "10.1.2.3:80", false},        {".", "a.test:80", false},
        {"a.test", "localhost:80", true},     {"a.test", "[::1]:80", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_arena struct arena arena = {0};
        struct network_policy policy = {0};
        strings_add(&arena, &policy.chain.bypass, cases[i].entry);
        struct destination destination = destination_of(cases[i].destination);
        if (chain_is_bypassed(&policy, &destination) != cases[i].is_direct)
            fail_msg("%s and %s", cases[i].entry, cases[i].destination);
    }
}

#define PICK(...) ((const char *[]){__VA_ARGS__})[(size_t)rand_r(seed) % COUNT_OF(((const char *[]){__VA_ARGS__}))]

static const char *random_name(struct arena *arena, unsigned *seed)
{
    return arena_format(arena, "%s%s%s", PICK("", "", "a.", "b.", "a.b."), PICK("a.", "b.", "ab."), "test");
}

static const char *random_address(struct arena *arena, unsigned *seed)
{
    const char *ipv4 = arena_format(arena, "%s.%s", PICK("10.0.0", "10.128.0", "8.8.8", "127.0.0"), PICK("0", "1"));
    return PICK(ipv4, ipv4, arena_format(arena, "[64:ff9b::%s]", ipv4), "[fd00::1]", "[2001:db8::]");
}

static struct rules random_rules(struct arena *arena, unsigned *seed)
{
    struct rules rules = {0};
    for (int left = rand_r(seed) % 12; left > 0; left--) {
        const char *name = random_name(arena, seed);
        const char *range = PICK("*", "10.0.0.0/8", "10.128.0.0/9", "8.8.8.0/31", "0.0.0.0/0", "fc00::/7");
        const char *host = PICK(name, name, arena_format(arena, "*.%s", name), random_address(arena, seed));
        const char *whole =
            arena_format(arena, "%s%s%s%s", PICK("", "", "GET "), host, PICK("", "", ":22"), PICK("", "", "/a/*"));
        struct rule rule;
        assert_true(rule_parse(arena, PICK(whole, whole, whole, range), &rule, NULL));
        list_add(arena, &rules, rule);
    }
    return rules;
}

static void an_index_changes_no_answer_and_a_deny_rule_never_opens_anything(void **state)
{
    (void)state;
    unsigned seed[] = {7};
    size_t allowed = 0;
    for (int round = 0; round < 20000; round++) {
        auto_arena struct arena arena = {0};
        struct network_policy plain = {.allow = random_rules(&arena, seed), .deny = random_rules(&arena, seed)};
        struct network_policy indexed = plain;
        struct network_policy undenied = {.allow = plain.allow};
        indexed.allow.count -= indexed.allow.count / 4; /* which are added late, as approved hosts are */
        rules_index(&arena, &indexed.allow);
        indexed.allow.count = plain.allow.count;
        rules_index(&arena, &indexed.deny);
        const char *host = PICK(random_name(&arena, seed), random_address(&arena, seed));
        struct destination to = destination_of(arena_format(&arena, "%s%s", host, PICK("", ":22")));
        struct address address = address_of(random_address(&arena, seed));
        const char *method = PICK("GET", "PUT");
        const char *target = PICK("/", "/a/b");

        struct denial why[3] = {0};
        bool passes = match_request(&plain, &to, method, target, &why[0]);
        assert_int_equal(match_request(&indexed, &to, method, target, &why[1]), passes);
        assert_true(!passes || match_request(&undenied, &to, method, target, &why[2]));
        assert_string_equal(why[0].reason, why[1].reason);
        assert_int_equal(match_address(&plain, &to, &address, &why[0]),
                         match_address(&indexed, &to, &address, &why[1]));
        assert_string_equal(why[0].reason, why[1].reason);
        allowed += passes;
    }
    assert_in_range(allowed, 1000, 19000);
}

static bool matches(const struct rule *rule, bool is_deny, const struct destination *to, const char *method,
                    const char *target)
{
    struct rules one = {.items = (struct rule[]){*rule}, .count = 1};
    struct rules all = {.items = (struct rule[]){{.kind = RULE_ANY_HOST, .port = to->port, .text = "*"}}, .count = 1};
    struct denial denial;
    if (!is_deny)
        return match_request(&(struct network_policy){.allow = one}, to, method, target, &denial);
    return !match_request(&(struct network_policy){.allow = all, .deny = one}, to, method, target, &denial);
}

static void the_latest_added_rule_decides_unless_the_policy_denies(void **state)
{
    (void)state;
    unsigned seed[] = {11};
    size_t changed = 0;
    for (int round = 0; round < 5000; round++) {
        auto_arena struct arena arena = {0};
        struct network_policy policy = {.allow = random_rules(&arena, seed), .deny = random_rules(&arena, seed)};
        struct destination to =
            destination_of(arena_format(&arena, "%s%s", random_name(&arena, seed), PICK("", ":22")));
        const char *method = PICK("GET", "PUT");
        const char *target = PICK("/", "/a/b");
        struct denial denial;
        bool before = match_request(&policy, &to, method, target, &denial);
        bool expected = before;
        struct amendments amendments = {0};
        struct rules added = random_rules(&arena, seed);
        list_each (rule, &added) {
            bool is_deny = rand_r(seed) % 2;
            assert_true(amendments_add(&arena, &amendments, rule->text, is_deny, NULL));
            if (matches(rule, is_deny, &to, method, target))
                expected = !is_deny;
        }
        list_each (rule, &policy.deny)
            expected &= !matches(rule, true, &to, method, target);
        amendments_install(&arena, &amendments, &policy);
        assert_int_equal(match_request(&policy, &to, method, target, &denial), expected);
        assert_true(expected || match_destination(&policy, &to, &denial) != ACCESS_OPEN);
        changed += expected != before;
    }
    assert_in_range(changed, 50, 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(destinations_are_matched_by_name_and_port_and_deny_wins),
        cmocka_unit_test(a_host_that_could_be_read_two_ways_is_refused),
        cmocka_unit_test(a_path_must_be_allowed_however_a_server_reads_it),
        cmocka_unit_test(a_star_between_slashes_is_one_segment),
        cmocka_unit_test(the_hint_for_a_request_is_safe_to_paste_and_holds_no_query),
        cmocka_unit_test(addresses_are_classed_by_where_they_lead),
        cmocka_unit_test(a_resolved_address_that_is_not_public_needs_its_own_permission),
        cmocka_unit_test(no_proxy_is_read_as_other_tools_read_it),
        cmocka_unit_test(an_index_changes_no_answer_and_a_deny_rule_never_opens_anything),
        cmocka_unit_test(the_latest_added_rule_decides_unless_the_policy_denies),
        cmocka_unit_test(the_hint_for_a_private_address_keeps_the_names_methods_and_paths),
        cmocka_unit_test(a_server_name_is_no_way_to_another_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
