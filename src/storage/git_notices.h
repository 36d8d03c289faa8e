/* Says where git's result in the sandbox differs from the one that it gives outside. This is a report, and no wall. */
#pragma once

#include "base/log.h"
#include "plan/plan.h"

#include <pthread.h>
#include <sys/stat.h>

/* The repository as it was before a command. */
struct git_baseline {
    pthread_mutex_t lock;
    bool is_taken;
    int index; /* git replaces its index by renaming, so this keeps the old content and nothing is read beforehand */
    struct stat reflog, message, tags;
};

#define NO_GIT_BASELINE                                                                                                \
    {                                                                                                                  \
        .lock = PTHREAD_MUTEX_INITIALIZER, .index = -1                                                                 \
    }

/* Does nothing unless the command can write to a repository. It never waits. */
void git_baseline_take(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts);
/* Logs what happened since the baseline, and takes a new one. */
void git_notices_log(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts,
                     const struct log *log);
/* After an apply: names those of the protected paths, which are relative, that now lag behind git's index. */
void git_notices_log_applied(struct git_baseline *baseline, const struct plan *plan, const struct facts *facts,
                             struct strings protected, const struct log *log);
void git_baseline_release(struct git_baseline *baseline);
