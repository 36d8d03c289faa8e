/*
 * The detached commands of a long-lived sandbox. A thread drives each, and keeps its latest output and then its result.
 * The table's lock is taken after the sandbox's, or alone.
 */
#pragma once

#include "base/text.h"
#include "sandbox/handle.h"
#include "sandbox/output_ring.h"

#include <pthread.h>

#define DETACHED_LIMIT 64 /* that run at once */
#define ENDED_LIMIT 64    /* that are kept afterwards */

/* What `ps` knows of any command from its start. */
struct process_tag {
    uint64_t id;
    char started[TEXT_TIME_SIZE];
    int64_t started_at;
    struct helper_mark helper;
};

struct detached {
    struct processes *table;
    struct process_tag tag;
    cordon_request *request;
    cordon_exec *exec;
    pthread_t thread;
    size_t waiters; /* calls that have given up the lock, and will look at it again */
    struct output_ring *output;
    int64_t ended_at;      /* 0 while it runs */
    cordon_result *result; /* once it has ended, this or the next */
    cordon_error *error;
    struct detached *next; /* started later */
};

struct processes {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const struct log *log; /* hears of each end; may be NULL */
    struct detached *first;
    size_t starting, running, waiters;
    int64_t last_end;
    uint64_t interruptions;
};

void processes_init(struct processes *table, const struct log *log);
/* Now if one runs; else when the last one ended, or 0. */
int64_t processes_last_activity(struct processes *table);
/* Makes the calls that are waiting return. */
void processes_interrupt(struct processes *table);
/* Once the sandbox has no command: waits until each result is in the table. */
void processes_settle(struct processes *table);
void processes_free(struct processes *table);

/* The handle's call. */
bool long_lived_ask_processes(cordon_sandbox *handle, struct frame *question, struct frame *answer,
                              cordon_error **error);

/* process_list.c: the JSON of cordon_sandbox_processes, or without with_list that of cordon_sandbox_usage. */
bool processes_describe(cordon_sandbox *handle, bool with_list, struct frame *answer, cordon_error **error);
