/* Work that may block runs on a few threads, which start when they are first needed. */
#pragma once

#include "base/error.h"

/* Each has threads of its own, so that slow work cannot hold up quick work. */
enum job_queue {
    JOB_QUICK,      /* one round trip to a sandbox */
    JOB_LIFE_CYCLE, /* opening, closing, pausing or storing one */
    JOB_BUILD,      /* a pull or a step of a template, which may take minutes */
    JOB_QUEUE_COUNT,
};

/* Jobs of one group take at most this many threads of a queue, so a stuck sandbox stalls only its own callers. */
#define JOB_GROUP_LIMIT 2

/* The first four members are set, and it must not move until on_done is called. */
struct job {
    bool (*work)(void *context, cordon_error **error); /* on another thread: it touches only what is the job's own */
    void (*on_done)(void *context, const cordon_error *error); /* on the loop; error is NULL after a success */
    void *context;
    const void *group; /* such as the guest; may be NULL */

    cordon_error *error;
    struct job *next;
};

/* on_done is always called, and never from within this call. It may submit the job again, or free it. */
void job_submit(struct job *job, enum job_queue queue);

bool jobs_open(cordon_error **error);
bool jobs_are_idle(void);
