/* The life of one command: its streams, signals and deadline, until it has ended and its output is delivered. */
#pragma once

#include "sandbox/input.h"
#include "sandbox/output.h"
#include "sandbox/sandbox.h"

enum outcome {
    OUTCOME_EXITED,
    OUTCOME_SIGNALED,
    OUTCOME_TIMEOUT,
    OUTCOME_OUT_OF_MEMORY,
    OUTCOME_CPU_TIME,
    OUTCOME_CANCELLED,
    OUTCOME_REFUSED,
    OUTCOME_FAILED,
    OUTCOME_OUT_OF_FUEL,
    OUTCOME_TRAPPED,
};

struct run {
    struct sandbox *sandbox;
    cordon_request *request;
    int64_t started_at;
    bool start_is_recorded;
    bool is_on_helper; /* of a sandbox that outlasts it */
    struct command command;
    struct input input;
    struct output outputs[2];

    bool has_exited;
    struct command_exit exit;
    bool was_stopped;       /* by the manager, for the reason that outcome gives */
    uint64_t drain_ends[2]; /* the totals past which output is no longer the command's; 0 until it has ended */
    int64_t deadline;
    int64_t next_cpu_check;
    struct usage usage;

    enum outcome outcome;
    int exit_code;
    int signal;
    cordon_error *error; /* when the outcome is OUTCOME_FAILED or OUTCOME_TRAPPED */
};

/* Builds a sandbox, runs the request's command in it, and takes it down. The caller reaps what is put in departing. */
cordon_result *run_once(const cordon_config *config, cordon_request *request, struct process *departing,
                        cordon_error **error);

struct run run_new(struct sandbox *sandbox, cordon_request *request);
/* The box is a view, whose link leads to a branch. */
void run_in_standing_sandbox(struct run *run);
/* A run with a gap in its record has failed, however its command ended. */
void run_fail_unrecorded(struct run *run, cordon_error **unrecorded);
void run_free(struct run *run);
