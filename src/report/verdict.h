/* Says how a command ended, and which flag would lift each limit that it met. */
#pragma once

#include "report/report.h"

/* What was seen of a command's end. */
struct command_end {
    const char *program;      /* NULL if the report's plan does not run it itself, as with a WebAssembly module */
    const char *timeout_name; /* NULL for --timeout */
    int exec_errno;
    bool has_exited;
    struct command_exit exit;
    bool was_stopped; /* by cordon, for stop_reason */
    enum outcome stop_reason;
    int last_signal; /* that the caller sent, or 0 */
    int write_errno; /* of output that could not be passed on */
    const struct capture *captures[2];
    const struct strings *argv;
};

/* Sets the report's outcome. */
void verdict_reach(struct report *report, const struct command_end *end);
/* Once the outcome is final: sets the exit code, the signal and the usage, and logs the notices. */
void verdict_explain(struct report *report, const struct command_end *end);
