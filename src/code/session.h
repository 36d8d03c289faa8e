/*
 * A router, and the threads that carry out its calls. The thread that ran a callback writes the answer to the worker
 * itself, which saves a hop. A session outlives its run for as long as an abandoned callback does.
 */
#pragma once

#include "code/router.h"

#include <stdatomic.h>

#define THREAD_POOL_LIMIT 256

struct call_queue {
    cordon_call *first, *last;
};

/* Threads are made as calls need them, and then kept warm. */
struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_t threads[THREAD_POOL_LIMIT];
    size_t count;
    size_t spare; /* idle threads that no queued call has reserved */
    struct call_queue queue;
    bool is_closing;
};

struct session {
    struct thread_pool *thread_pool;
    int wake_fd; /* readable when a call's thread has left something for the run's thread to do */
    atomic_bool is_over;
    atomic_size_t holders;

    pthread_mutex_t lock; /* over all below */
    struct router router;
    int to_worker; /* borrowed; -1 when there is none */
    size_t sent;   /* of router.out */
    size_t running;
    struct call_queue waiting; /* for max_parallel */
    size_t waiting_bytes;
};

struct session *session_new(struct thread_pool *thread_pool, cordon_error **error);
/* These two need the lock. */
void session_dispatch(struct session *session, const struct routed_call *routed);
/* Writes as much as fits in the pipe. True if more is left. */
bool session_flush(struct session *session);
/* Abandons the calls. From here on the router is the caller's alone. */
void session_end(struct session *session);
/* After session_end. */
void session_release(struct session *session);
/* Waits for every callback. */
void thread_pool_close(struct thread_pool *thread_pool);
