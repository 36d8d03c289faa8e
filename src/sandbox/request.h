/* One command, as the caller described it, and the way to reach it while it runs. */
#pragma once

#include "policy/config.h"

#include <stdatomic.h>

struct cordon_request {
    struct arena arena;
    struct strings argv;
    struct call_choices choices;
    const char *timeout_name; /* what a notice says to raise, if that is not --timeout */
    bool has_timeout;
    bool only_shortens; /* the policy's time-out applies if it is shorter */
    int64_t timeout;    /* negative: not a valid one */
    bool is_wasm;       /* argv starts with a module */
    uint64_t fuel;
    bool is_detached; /* nobody waits for it, and it lasts until all that it started has ended */

    const char *stdin_bytes;
    size_t stdin_length;
    int stdin_fd;
    int output_fds[2]; /* -1: captured */
    cordon_output_callback *on_output;
    void *output_context;
    cordon_start_callback *on_start;
    void *start_context;
    struct log log; /* for an attached sandbox, which has no configuration here */

    struct log notice_log; /* for a keeper: gets each notice of the report, on the thread that drives the exec */
    bool has_terminal;
    atomic_uint terminal_size; /* rows << 16 | columns */
    atomic_bool is_resized;    /* with wake_fd */
    atomic_bool is_running;

    int wake_fd; /* readable when one of the next three has changed */
    atomic_bool is_cancelled;
    atomic_ullong pending_signals; /* bit N - 1 for signal N */
    atomic_int last_signal;

    cordon_request *next_running; /* in its manager's list */
};

/* The time-out that applies under a policy with this one. 0 is none. */
int64_t request_timeout(const cordon_request *request, int64_t of_policy);
/* Empties wake_fd, and returns the signals that were waiting. */
uint64_t request_take_signals(cordon_request *request);
/* A resize wakes only a command that runs: at any other time, a wake-up means that the caller gives up. */
void request_set_running(cordon_request *request, bool is_running);
bool request_check(const cordon_request *request, cordon_error **error);
