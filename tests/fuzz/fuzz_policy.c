#include "policy/load.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    const char *path = arena_format(&arena, "%s/policy.json", scratch());
    const char *text;
    put_file(path, bytes, length);
    REQUIRE(load_check_file(&arena, &(struct caller){0}, path, &text, &error) == !error);
}
