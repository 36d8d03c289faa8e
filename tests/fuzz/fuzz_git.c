/* A repository's config, index and reftables, which a workspace supplies. */
#include "facts/git.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    struct git_settings settings = {0};
    struct git_settings again = {0};
    git_config_parse(&arena, bytes, length, &settings);
    const char *text = git_config_format(&arena, &settings);
    git_config_parse(&arena, text, strlen(text), &again);
    REQUIRE(again.count == settings.count && text_equal(git_config_format(&arena, &again), text));

    auto_buffer struct buffer ids = BUFFER_UP_TO(GIT_FILE_LIMIT);
    git_reftable_ids(bytes, length, &ids);

    put_file("index", bytes, length);
    struct facts facts = {.git = {.folder = scratch(), .common = scratch()}};
    list_add(&arena, &facts.hide, {.path = arena_format(&arena, "%s/a", scratch())});
    git_gather_tracked(&arena, &(struct policy){.workspace = scratch()}, &facts);
}
