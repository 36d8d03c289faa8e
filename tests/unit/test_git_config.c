/* The reader of git's config, on text that anyone may have written. */
#include "facts/git.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *reformat(struct arena *arena, const char *text)
{
    struct git_settings settings = {0};
    git_config_parse(arena, text, strlen(text), &settings);
    return git_config_format(arena, &settings);
}

static void sections_are_read_in_every_spelling(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    assert_string_equal(reformat(&arena, "[Core]HooksPath=a\n[old.Style]\nkey\n[includeIf \"A\\\"b\"] path = c"),
                        "[core] hookspath = \"a\"\n[old \"style\"] key\n[includeif \"A\\\"b\"] path = \"c\"\n");
}

static void reading_stops_where_git_would_give_up(void **state)
{
    (void)state;
    auto_arena struct arena arena = {0};
    assert_string_equal(reformat(&arena, "[a]\nb=1\nc=\"open\nd=2\n"), "[a] b = \"1\"\n");
    assert_string_equal(reformat(&arena, "[a]\nb=\\q\nd=2\n"), "");
}

/* So no value can smuggle a setting of its own into the config that cordon writes. */
static void whatever_is_read_is_written_back_the_same(void **state)
{
    (void)state;
    static const char *const pieces[] = {"[a]",  "[b \"", "\"]", "\nk=", "\nk=", "x", " ", "\"", "\\n", "\\\\",
                                         "\\\"", "\\\n",  "#",   ";",    "\t",   "[", "]", "é",  "\n"};
    unsigned seed = 1;
    size_t settings_seen = 0;
    for (int round = 0; round < 5000; round++) {
        auto_arena struct arena arena = {0};
        const char *text = "[s]k=";
        for (int count = rand_r(&seed) % 16; count > 0; count--)
            text = arena_format(&arena, "%s%s", text, pieces[(size_t)rand_r(&seed) % COUNT_OF(pieces)]);
        const char *once = reformat(&arena, text);
        assert_string_equal(reformat(&arena, once), once);
        settings_seen += once[0] != '\0';
    }
    assert_true(settings_seen > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sections_are_read_in_every_spelling),
        cmocka_unit_test(reading_stops_where_git_would_give_up),
        cmocka_unit_test(whatever_is_read_is_written_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
