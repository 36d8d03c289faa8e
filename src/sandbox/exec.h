/* One command in a sandbox: its streams, signals and deadline, until it has ended and its output is delivered. */
#pragma once

#include "report/verdict.h"
#include "sandbox/input.h"
#include "sandbox/output.h"
#include "sandbox/sandbox.h"

struct exec {
    cordon_exec handle;
    struct sandbox *sandbox;
    cordon_request *request;
    struct log log; /* passes each line on, and keeps it for this report alone */
    struct report report;
    struct plan plan; /* the sandbox's, with this command's directory, variables and time-out */
    char audit_id[AUDIT_ID_SIZE];
    bool start_is_recorded;
    size_t delivered; /* notices that the request's own log has had */

    struct link *link; /* the sandbox's own in a one-shot run, else that of an exec helper */
    struct command command;
    struct input input;
    struct output outputs[2];
    bool is_running;
    struct command_end end;
    uint64_t drain_ends[2]; /* the totals past which output is no longer the command's */
    int64_t deadline;
    int64_t paused_time; /* the sandbox's, as far as the deadline allows for it */
    int64_t next_cpu_check;

    /* Under the sandbox's lock. */
    struct process_tag tag; /* in a long-lived sandbox */
    struct usage before;
    bool had_company; /* other commands or background processes ran meanwhile */
    struct exec *next;
};

/* The exec must not move, and exec_free follows in any case. */
void exec_init(struct exec *exec, const struct exec_calls *calls, struct sandbox *sandbox, cordon_request *request);
void exec_free(struct exec *exec);

/* These four need the sandbox's lock. Between the first two, the sandbox's notices and traffic go to this report. */
void exec_join(struct exec *exec);
void exec_leave(struct exec *exec);
bool exec_record_start(struct exec *exec, cordon_error **error);
/* Records the start too, if that is due. */
bool exec_record_end(struct exec *exec, cordon_error **error);

/* Takes over the cause, records the refusal, and gives the caller the cause. */
void exec_refuse(struct exec *exec, cordon_error **cause, cordon_error **error);
/* Sets the report's outcome, and logs what the command met. */
void exec_conclude(struct exec *exec);
cordon_result *exec_result(struct exec *exec, cordon_error **error);
/* Passes new notices to the request's own log, if it has one. */
void exec_deliver_notices(struct exec *exec);

/* exec_poll.c */

/* Until the command starts there is nobody to pass a signal to, so a signal cancels it. True if it was cancelled. */
bool exec_is_given_up(struct exec *exec);
/* Sends the command. After a failure, which is in the report, the command may have run. */
void exec_spawn(struct exec *exec);
int64_t exec_awaited(cordon_exec *handle, struct pollfd awaited[EXEC_FD_LIMIT]);
void exec_step(cordon_exec *handle, const struct pollfd ready[EXEC_FD_LIMIT]);
