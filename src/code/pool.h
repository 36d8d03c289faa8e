/*
 * The warm workers of one language. Each slot has a thread that starts a worker, offers it, takes it down after its
 * program and starts the next, so that a run waits for none of that.
 */
#pragma once

#include "code/worker.h"

#include <pthread.h>

#define SLOT_LIMIT 64

enum slot_state {
    SLOT_EMPTY,
    SLOT_STARTING, /* or taking the last worker down */
    SLOT_READY,
    SLOT_LENT,
};

struct slot {
    struct pool *pool;
    enum slot_state state;
    bool has_thread; /* which has yet to be joined */
    pthread_t thread;
    pthread_cond_t changed;
    unsigned generation;
    struct worker *worker;
};

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct worker_recipe recipe;
    unsigned generation; /* of the recipe's settings */
    int stop_fd;
    bool is_closing;
    size_t waiters;
    cordon_error *failure; /* of a start, for a waiter to take */
    struct notices late;   /* what sandboxes said at their close, until pool_report passes it on */
    struct slot slots[SLOT_LIMIT];
};

/* Starts nothing until the first pool_take. */
bool pool_open(struct pool *pool, const struct worker_recipe *recipe, cordon_error **error);
/* Workers that were started under other settings are replaced. */
void pool_change(struct pool *pool, const struct code_settings *settings);
/* Fails with ERROR_CANCELLED once cancel_fd is readable. */
struct slot *pool_take(struct pool *pool, int cancel_fd, cordon_error **error);
void pool_give_back(struct slot *slot);
/* Logs what workers' sandboxes have said at their close since the last call. The log is never called from a slot. */
void pool_report(struct pool *pool, const struct log *log);
/* Returns when every sandbox is gone, and reports on the last ones. Accepts a zeroed pool. */
void pool_close(struct pool *pool, const struct log *log);
