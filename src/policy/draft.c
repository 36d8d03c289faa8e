#include "policy/draft.h"

#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/trust.h"

#include <limits.h>

void draft_free(struct draft *draft)
{
    json_object_put(draft->built_in_groups);
    json_object_put(draft->user_groups);
}

bool draft_require_trust(const struct draft *draft, const char *deed, cordon_error **error)
{
    if (draft->origin != ORIGIN_UNTRUSTED_FILE)
        return true;
    error_set(error, ERROR_DENIED, "a policy file in the workspace may not %s until it is trusted", deed);
    trust_hint(draft->arena, draft->file, error);
    return false;
}

const char *draft_path(const struct draft *draft, const char *start, const char *text, cordon_error **error)
{
    if (!text[0] || strlen(text) >= PATH_MAX) {
        error_set(error, ERROR_INVALID, "the path is %s", text[0] ? "too long" : "empty");
        error_hint(error, "name a file or folder");
        return NULL;
    }
    if (text[0] != '~')
        return path_join(draft->arena, start, text);

    const char *home = !text[1] || text[1] == '/' ? place_home(draft->arena, &draft->policy->caller) : NULL;
    if (!home) {
        error_set(error, ERROR_INVALID, "cannot tell which home folder '%s' means", text);
        error_hint(error, "give the full path, or start a name that begins with '~' with ./");
        return NULL;
    }
    return path_join(draft->arena, home, text + 1 + strspn(text + 1, "/"));
}

/* In whole mebibytes, and never 0, which would lift the limit. */
static uint64_t share_of(uint64_t whole, uint64_t percent)
{
    uint64_t mebibytes = whole / MEBIBYTE * percent / 100;
    return (mebibytes ? mebibytes : 1) * MEBIBYTE;
}

void draft_settle_limits(struct draft *draft, uint64_t machine_memory)
{
    struct limits *limits = &draft->policy->limits;
    if (draft->memory_percent) {
        uint64_t share = share_of(machine_memory, draft->memory_percent);
        limits->memory = share > draft->memory_floor ? share : draft->memory_floor;
    }
    if (draft->tmp_percent)
        limits->tmp_size = share_of(limits->memory ? limits->memory : machine_memory, draft->tmp_percent);
}
