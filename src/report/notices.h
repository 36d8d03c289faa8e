/* The warnings and notices that go into a report. */
#pragma once

#include "base/arena.h"

#define NOTICE_LIMIT 200

struct notice {
    cordon_log_level level;
    const char *text;
};

struct notices {
    struct arena arena;
    struct LIST_OF(struct notice) list;
    struct notices *next; /* a sandbox's are followed by those of its running commands */
};

/* Debugging lines are not kept. The last place goes to a line that says that there were more. */
static inline void notices_add(struct notices *notices, cordon_log_level level, const char *text)
{
    if (level == CORDON_LOG_DEBUG || notices->list.count == NOTICE_LIMIT)
        return;
    struct notice added = {CORDON_LOG_WARNING, "there were more warnings and notices than a report holds"};
    if (notices->list.count < NOTICE_LIMIT - 1)
        added = (struct notice){level, arena_copy(&notices->arena, text)};
    list_add(&notices->arena, &notices->list, added);
}
