#include "base/text.h"
#include "proxy/scrub.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define PLACEHOLDER "PLACEHOLDER"
#define TEXT_LIMIT 16384
#define ROUNDS 2000

static const char *scrub(struct arena *arena, const struct patterns *patterns, const char *text, size_t step)
{
    auto_buffer struct buffer out = BUFFER_UP_TO(TEXT_LIMIT);
    struct scrubber scrubber;
    scrubber_start(&scrubber, patterns);
    for (size_t length; (length = strnlen(text, step)) > 0; text += length)
        assert_true(scrubber_feed(&scrubber, text, length, false, &out));
    assert_true(scrubber_feed(&scrubber, "", 0, true, &out));
    scrubber_free(&scrubber);
    return arena_copy(arena, buffer_text(&out));
}

static void every_spelling_is_replaced_wherever_the_pieces_break(void **state)
{
    (void)state;
    static const struct {
        const char *secret, *text, *expected;
    } cases[] = {
        {"secret", "a secret, ssecretsecret", "a " PLACEHOLDER ", s" PLACEHOLDER PLACEHOLDER},
        {"aab", "aaab", "a" PLACEHOLDER},
        {"secret", "secre 100% \\ secre", "secre 100% \\ secre"},
        {"a/b c+", "a%2Fb%20c%2b a/b+c%2B %61/b c+", PLACEHOLDER " " PLACEHOLDER " " PLACEHOLDER},
        {"5%25x", "5%25x 5%2525x", PLACEHOLDER " " PLACEHOLDER},
        {"a\"/\\&", "a\\\"\\/\\\\\\u0026 a\"/\\&", PLACEHOLDER " " PLACEHOLDER},
        {"k\xc3\xa9y", "k\\u00E9y k\\u00c3\\u00a9y k%C3%A9y", PLACEHOLDER " " PLACEHOLDER " " PLACEHOLDER},
        {"k\xf0\x9f\x94\x91", "k\\ud83d\\udd11", PLACEHOLDER},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_arena struct arena arena = {0};
        struct patterns patterns = {0};
        patterns_add_secret(&arena, &patterns, cases[i].secret, PLACEHOLDER);
        for (size_t step = 1; step <= strlen(cases[i].text); step++)
            assert_string_equal(scrub(&arena, &patterns, cases[i].text, step), cases[i].expected);
    }
}

static void a_secret_that_starts_another_does_not_expose_its_end(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct patterns patterns = {0};
    patterns_add_secret(&arena, &patterns, "token", "ONE");
    patterns_add_secret(&arena, &patterns, "token-longer", "TWO");
    assert_string_equal(scrub(&arena, &patterns, "token-longer token-l token", 1), "TWO ONE-l ONE");
}

static void base64_is_found_at_each_alignment(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    struct patterns patterns = {0};
    patterns_add_secret(&arena, &patterns, "a-secret>>>???a", "a-placeholder-a");
    for (int shift = 0; shift < 6; shift++) {
        const char *real = arena_format(&arena, "%.*s:a-secret>>>???a.", shift, "person");
        const char *harmless = arena_format(&arena, "%.*s:a-placeholder-a.", shift, "person");
        const char *scrubbed = scrub(&arena, &patterns, base64_encode(&arena, real), 3);
        assert_string_equal(base64_decode_exact(&arena, scrubbed), harmless);
    }
}

static void only_the_possible_start_of_a_secret_is_held_back(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer out = BUFFER_UP_TO(4096);
    struct patterns patterns = {0};
    patterns_add_secret(&arena, &patterns, "secret-value", PLACEHOLDER);
    struct scrubber scrubber;
    scrubber_start(&scrubber, &patterns);
    assert_true(scrubber_feed(&scrubber, "data: sec", 9, false, &out));
    assert_string_equal(buffer_text(&out), "data: ");
    assert_true(scrubber_feed(&scrubber, "ond\n\n", 5, false, &out));
    assert_string_equal(buffer_text(&out), "data: second\n\n");
    scrubber_free(&scrubber);
}

static unsigned below(unsigned *seed, size_t limit)
{
    return (unsigned)((uint64_t)rand_r(seed) * limit / ((uint64_t)RAND_MAX + 1));
}

/* Few letters make near misses common. */
static const char *random_text(struct arena *arena, unsigned *seed, size_t length, size_t kinds)
{
    static const char *const pieces[] = {"a", "b", "0",  "u",  "/",        " ",
                                         "+", "%", "\"", "\\", "\xc3\xa9", "\xf0\x9f\x94\x91"};
    auto_buffer struct buffer text = BUFFER_UP_TO(4096);
    while (text.length < length)
        buffer_append_text(&text, pieces[below(seed, 2 + kinds % (COUNT_OF(pieces) - 1))]);
    return arena_copy(arena, buffer_text(&text));
}

static void append_spelled(struct arena *arena, struct buffer *text, unsigned *seed, const char *secret, size_t length)
{
    unsigned spelling = below(seed, SPELLING_COUNT), rarity = 1 + below(seed, 6);
    for (size_t i = 0; i < length; i++) {
        unsigned byte = (unsigned char)secret[i];
        bool is_chosen = below(seed, rarity) == 0;
        if (spelling == SPELLING_URL && byte == ' ' && is_chosen)
            buffer_append_text(text, "+");
        else if (spelling == SPELLING_URL && (is_chosen || byte == '%'))
            buffer_append_text(text, arena_format(arena, below(seed, 2) ? "%%%02x" : "%%%02X", byte));
        else if (spelling == SPELLING_JSON && byte == 0xc3 && is_chosen && ++i)
            buffer_append_text(text, "\\u00e9");
        else if (spelling == SPELLING_JSON && is_chosen)
            buffer_append_text(text, arena_format(arena, "\\u%04X", byte));
        else if (spelling == SPELLING_JSON && strchr("/\"\\", (int)byte))
            buffer_append_text(text, arena_format(arena, "\\%c", byte));
        else
            buffer_append(text, secret + i, 1);
    }
}

static const char *scrub_by_trying_everything(struct arena *arena, const struct patterns *patterns, const char *at)
{
    auto_buffer struct buffer out = BUFFER_UP_TO(TEXT_LIMIT);
    for (const char *end = strchr(at, 0); at < end;) {
        size_t longest = 0;
        const char *replacement = NULL;
        list_each (pattern, patterns) {
            for (enum spelling spelling = 0; spelling < SPELLING_COUNT; spelling++) {
                size_t length = spelling_match(spelling, at, end, pattern->secret);
                if (length != UNDECIDED && length > longest) {
                    longest = length;
                    replacement = pattern->replacement;
                }
            }
        }
        buffer_append(&out, replacement ? replacement : at, replacement ? strlen(replacement) : 1);
        at += replacement ? longest : 1;
    }
    return arena_copy(arena, buffer_text(&out));
}

static void the_index_and_the_prefilter_miss_nothing(void **state)
{
    (void)state;
    size_t with_a_match = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        auto_arena struct arena arena = {0};
        auto_buffer struct buffer text = BUFFER_UP_TO(TEXT_LIMIT);
        struct patterns patterns = {0};
        unsigned seed = round, shortest = 1 + below(&seed, 48), kinds = below(&seed, 100);
        for (unsigned count = 1 + below(&seed, 5); count > 0; count--) {
            const char *secret = random_text(&arena, &seed, shortest + below(&seed, 8), kinds);
            list_add(&arena, &patterns, {secret, arena_format(&arena, "<%u>", count)});
        }
        while (patterns.count > 0 && text.length < 1500) {
            const char *secret = patterns.items[below(&seed, patterns.count)].secret;
            buffer_append_text(&text, random_text(&arena, &seed, below(&seed, 80), below(&seed, 100)));
            append_spelled(&arena, &text, &seed, secret, below(&seed, 2) ? strlen(secret) : below(&seed, shortest));
        }
        const char *expected = scrub_by_trying_everything(&arena, &patterns, buffer_text(&text));
        with_a_match += strchr(expected, '<') != NULL;
        assert_string_equal(scrub(&arena, &patterns, buffer_text(&text), TEXT_LIMIT), expected);
        assert_string_equal(scrub(&arena, &patterns, buffer_text(&text), 1 + below(&seed, 600)), expected);
    }
    assert_in_range(with_a_match, ROUNDS * 9 / 10, ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_is_replaced_wherever_the_pieces_break),
        cmocka_unit_test(a_secret_that_starts_another_does_not_expose_its_end),
        cmocka_unit_test(base64_is_found_at_each_alignment),
        cmocka_unit_test(only_the_possible_start_of_a_secret_is_held_back),
        cmocka_unit_test(the_index_and_the_prefilter_miss_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
