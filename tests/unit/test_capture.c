#include "base/text.h"
#include "report/capture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

static size_t next_below(uint64_t *seed, size_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*seed >> 33) % bound;
}

static void render_in_pieces(const struct buffer *text, size_t limit, uint64_t *seed, struct buffer *out)
{
    struct capture capture = capture_new(limit);
    for (size_t at = 0; at < text->length;) {
        size_t step = 1 + next_below(seed, text->length - at);
        step = next_below(seed, 4) ? 1 + step % 40 : step;
        step = step > text->length - at ? text->length - at : step;
        capture_add(&capture, text->bytes + at, step);
        at += step;
    }
    assert_true(capture_render(&capture, out));
    assert_int_equal(capture_is_truncated(&capture), text->length > limit);
    capture_free(&capture);
}

static void assert_ends_match(const char *text, const char *out)
{
    size_t head_length = strcspn(out, "\n");
    const char *count = text_after(out + head_length, "\n[... ");
    assert_non_null(count);
    const char *tail = count + strcspn(count, "\n") + 1;
    assert_memory_equal(out, text, head_length);
    assert_true(text_ends_with(text, tail));
    assert_int_equal(head_length + strtoul(count, NULL, 10) + strlen(tail), strlen(text));
}

static void keeps_both_ends_within_the_limit_and_cuts_no_character(void **state)
{
    (void)state;
    static const char *const characters[] = {"a", "b", "\xc3\xa9", "\xe2\x82\xac", "\xf0\x9f\x98\x80"};
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        auto_buffer struct buffer text = BUFFER_UP_TO(4096);
        auto_buffer struct buffer out = BUFFER_UP_TO(4096);
        for (size_t left = next_below(&seed, 300); left > 0; left--)
            buffer_append_text(&text, characters[next_below(&seed, COUNT_OF(characters))]);
        size_t limit = next_below(&seed, 300);
        render_in_pieces(&text, limit, &seed, &out);

        assert_true(out.length <= limit);
        for (size_t at = 0; at < out.length; at += text_character_length(out.bytes + at, out.length - at))
            assert_int_not_equal(text_character_length(out.bytes + at, out.length - at), 0);
        if (text.length <= limit) {
            assert_string_equal(buffer_text(&out), buffer_text(&text));
        } else if (limit > 40) {
            assert_ends_match(buffer_text(&text), buffer_text(&out));
            assert_true(out.length + 10 >= limit);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(keeps_both_ends_within_the_limit_and_cuts_no_character)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
