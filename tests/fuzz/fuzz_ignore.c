/* Two ignore files that a command wrote, and a folder's name. Nothing in .git is skipped, nor above a file's folder. */
#include "storage/ignore.h"
#include "storage/store.h"
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    struct parts rest = {bytes, length};
    const char *folder = arena_format(&arena, "d%.100s", next_text(&arena, &rest));
    if (strchr(folder, '/'))
        return;
    const char *workspace = arena_format(&arena, "%s/workspace", scratch());
    REQUIRE(tree_remove(AT_FDCWD, STAGE_LAYER) && folder_make(AT_FDCWD, workspace, 0700) &&
            folder_make(AT_FDCWD, arena_format(&arena, STAGE_LAYER "/%s", folder), 0700));
    const char *inner = arena_format(&arena, "%s/.gitignore", folder);
    struct parts top = next_part(&rest);
    put_file(STAGE_LAYER "/.gitignore", top.bytes, top.length);
    put_file(arena_format(&arena, STAGE_LAYER "/%s", inner), rest.bytes, rest.length);

    struct change items[] = {
        {.path = ".git/index", .mode = S_IFREG}, {.path = ".gitignore", .mode = S_IFREG},
        {.path = "a.o", .mode = S_IFREG},        {.path = folder, .mode = S_IFDIR},
        {.path = inner, .mode = S_IFREG},        {.path = arena_format(&arena, "%s/b.o", folder), .mode = S_IFREG},
        {.path = "z.o", .mode = S_IFREG},
    };
    struct changes changes = {items, .count = COUNT_OF(items)};
    auto_close int stage = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_close int real = open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct store store = {.arena = &arena, .workspace_path = workspace, .folder = stage, .workspace = real};
    REQUIRE(ignore_mark(&store, "", &changes, NULL));
    REQUIRE(!items[0].ignored_at);
    REQUIRE(top.length || (!items[2].ignored_at && !items[6].ignored_at));
    REQUIRE(!items[3].ignored_at || (items[4].ignored_at && items[5].ignored_at));
}
