/* What a run left in the workspace that the host may run unasked. This is a report, and no wall. */
#pragma once

#include "base/json.h"
#include "base/log.h"
#include "plan/plan.h"

#include <time.h>

struct planted_file {
    const char *path;    /* relative to the workspace */
    const char *kind;    /* "autorun", "git_hook" or "git_config" */
    const char *setting; /* of a git config, else NULL */
};

struct planted {
    struct timespec since; /* zero unless a search is due */
    bool is_partial;
    struct LIST_OF(struct planted_file) files;
};

/* Before the first command starts. */
void planted_begin(struct planted *planted);
/* Once nothing runs: searches, and logs each find. Does nothing twice, or if the workspace was read-only. */
void planted_search(struct planted *planted, struct arena *arena, const struct plan *plan, const struct facts *facts,
                    const struct log *log);
void planted_report(const struct planted *planted, bool *failed, json_object *report);
