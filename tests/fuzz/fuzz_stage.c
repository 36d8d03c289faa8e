/* A stage's stored files, a part each. Whatever they say, a diff and an apply change nothing beside the workspace. */
#include "storage/store.h"
#include "tests/fuzz/fuzz.h"

static void write_stage(struct arena *arena, const char *stage, struct parts rest)
{
    static const char *const names[] = {"stage.json", "record",  "protected", "preparing",
                                        "journal",    "files/a", "files/d/b"};
    REQUIRE(tree_remove(AT_FDCWD, stage) && folder_make(AT_FDCWD, arena_format(arena, "%s/files/d", stage), 0700));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct parts part = next_part(&rest);
        if (part.length)
            put_file(arena_format(arena, "%s/%s", stage, names[i]), part.bytes, part.length);
    }
}

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    const char *workspace = arena_format(&arena, "%s/above/workspace", scratch());
    REQUIRE(tree_remove(AT_FDCWD, "above") && folder_make(AT_FDCWD, workspace, 0700));
    put_file("above/kept", "kept", 4);
    put_file("above/workspace/old", "old\n", 4);
    REQUIRE(symlink("..", "above/workspace/link") == 0);
    const struct policy policy = {.workspace = workspace, .caller = caller_capture(&arena, NULL)};
    write_stage(&arena, arena_format(&arena, "%s/s", store_parent_folder(&arena, &policy, NULL)),
                (struct parts){bytes, length});

    struct entry before[2];
    struct entry after[2];
    REQUIRE(entry_read(AT_FDCWD, "above", &before[0]) && entry_read(AT_FDCWD, "above/kept", &before[1]));
    cordon_config *config = cordon_config_new();
    REQUIRE(cordon_config_set(config, "directory", workspace, NULL));
    free(cordon_stage_diff(config, "s", CORDON_DIFF_JSON, NULL, NULL));
    free(cordon_stage_diff(config, "s", CORDON_DIFF_PATCH, NULL, NULL));
    cordon_stage_apply(config, "s", NULL, NULL);
    cordon_config_free(config);
    REQUIRE(entry_read(AT_FDCWD, "above", &after[0]) && entry_read(AT_FDCWD, "above/kept", &after[1]));
    REQUIRE(entry_equal(&before[0], &after[0]) && entry_equal(&before[1], &after[1]));
    REQUIRE(before[0].modified == after[0].modified);
}
