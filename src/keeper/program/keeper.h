/* cordon-keeper owns one named sandbox. The main thread accepts connections, and each call gets a thread. */
#pragma once

#include "keeper/logs.h"
#include "keeper/names.h"
#include "keeper/protocol.h"

#include <pthread.h>
#include <stdatomic.h>

#define CALL_LIMIT 128
/* More than the calls, so that a request to stop is heard while they are all in use. */
#define CONNECTION_LIMIT (CALL_LIMIT + 64)

struct keeper {
    struct name name;
    struct logs logs;
    atomic_bool is_starting; /* the starter still listens */
    cordon_sandbox *sandbox;
    const char *id;
    size_t namespace_depth;
    int64_t idle_time; /* 0: it never stops by itself */
    int wake_fd;       /* a call has ended */
    int failure_fd;    /* the sandbox has failed */
    bool is_tied;      /* it stops when its starter hangs up */
    atomic_size_t admitted;
    pthread_mutex_t pause_lock; /* keeps the record in step with the sandbox's state */

    pthread_mutex_t lock;
    int connections[CONNECTION_LIMIT]; /* of the calls in progress; -1 is a free place */
    size_t call_count;
    int stoppers[CONNECTION_LIMIT]; /* connections that have asked to stop */
    size_t stopper_count;
    int64_t last_used;
};

/* calls.c */

/* Serves the one call of a connection. True if it asks to stop. */
bool serve_call(struct keeper *keeper, int connection);
/* What the library says goes to the log, and to the starter while it listens. */
void connect_log(struct keeper *keeper, cordon_config *config);
/* A log callback whose context points at a connection. */
void send_log_line(void *connection, cordon_log_level level, const char *message);
bool fail_busy(cordon_error **error);
void send_failure(int connection, const cordon_error *error);
bool check_version(const struct frame *frame, cordon_error **error);

/* command.c */
void serve_run(struct keeper *keeper, int connection, struct frame *frame, cordon_error **error);

/* peer.c */

/* In how many PID namespaces the process has a number, or 0. Every sandbox adds one. */
size_t namespace_depth(pid_t pid);
bool peer_is_owner(int connection, size_t own_depth, cordon_error **error);

/* serve.c: returns once the sandbox has been shut down. */
void serve(struct keeper *keeper, int listener, int signals);
