/* What a run left in the workspace that the host may run unasked. This is a report, and no wall. */
#pragma once

#include "base/json.h"
#include "base/log.h"
#include "plan/plan.h"
#include "storage/rows.h"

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
/* Adds what was written at that time or later. It searches the stage, if the run has one. */
void planted_search(struct planted *found, const struct plan *plan, const struct facts *facts, struct timespec since);
/* The same search, among these sorted paths. They are read in a stage's layer, or in the workspace if that is NULL. */
void planted_search_paths(struct planted *found, const char *workspace, const char *layer, const struct rows *paths);
/* Adds the finds to all that is known, and drops from them those that were known as they are now. */
void planted_merge(struct planted *known, struct planted *found);
/* Adds one file, and copies its texts. */
void planted_put(struct planted *planted, struct planted_file file);
void planted_forget_removed(struct planted *planted, const struct plan *plan, const struct facts *facts);
void planted_log(const struct planted *planted, const struct log *log);
/* subject starts each warning, as in "the stage writes". */
void planted_log_as(const struct planted *planted, const char *subject, const struct log *log);
/* Searches the sorted paths that an apply has written, and warns. */
void planted_log_applied(const char *workspace, const struct rows *paths, const struct log *log);
void planted_report(const struct planted *planted, bool *failed, json_object *report);
