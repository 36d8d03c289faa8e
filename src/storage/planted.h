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
    struct timespec changed;
};

struct planted {
    struct arena arena;
    bool is_partial;
    struct LIST_OF(struct planted_file) files;
};

/* The time by the clock that stamps files, which lags behind the exact one by up to a tick. */
struct timespec planted_now(void);
/* Adds what was written at that time or later. Does nothing if the workspace is read-only. */
void planted_search(struct planted *found, const struct plan *plan, const struct facts *facts, struct timespec since);
/* Adds the finds to all that is known, and drops from them those that were known as they are now. */
void planted_merge(struct planted *known, struct planted *found);
void planted_forget_removed(struct planted *planted, const char *workspace);
void planted_log(const struct planted *planted, const struct log *log);
void planted_report(const struct planted *planted, bool *failed, json_object *report);
