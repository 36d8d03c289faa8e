/* A profile of the user's, and then settings in each of the three formats. */
#include "agent/profile.h"
#include "agent/settings.h"
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    const char *folder = scratch();
    static const char *const steps[] = {".config", "cordon", "agents"};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        mkdir(folder = arena_format(&arena, "%s/%s", folder, steps[i]), 0700);
    put_file(arena_format(&arena, "%s/mine.json", folder), bytes, length);
    struct caller caller = caller_capture(&arena, NULL);
    struct profile profile;
    REQUIRE(profile_load(&arena, &caller, NULL, "mine", &profile, &error) == !error);
    REQUIRE(profile.file);

    static const char *const files[] = {"a.json", "a.toml", "a.yml"};
    const char *keep[] = {"model", "permissions.allow"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *kept = settings_select(&arena, files[i], arena_copy_bytes(&arena, bytes, length),
                                           &(struct strings){keep, COUNT_OF(keep), 0}, NULL);
        REQUIRE(!kept || !strstr(kept, "sk-ant-"));
    }
}
