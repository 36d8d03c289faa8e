/* The structs behind the public handles. */
#pragma once

#include "code/pool.h"
#include "code/session.h"

struct owned {
    void (*release)(void *context);
    void *context;
};

struct cordon_code {
    struct log log;
    struct arena machine_arena;
    struct policy machine; /* the caller's */
    cordon_config *worker_config;
    struct pool pools[LANGUAGE_COUNT];
    struct thread_pool thread_pool;
    struct stash stash;

    pthread_mutex_t lock; /* over all below */
    struct arena arena;
    struct code_settings settings;
    struct catalog catalog;
    struct LIST_OF(struct owned) owned;
};

struct cordon_program {
    enum language language;
    bool is_search;
    atomic_bool is_cancelled;
    int cancel_fd;
    char source[];
};
