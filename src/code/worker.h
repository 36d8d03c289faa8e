/* One interpreter in a sandbox of its own, started before its program is known. */
#pragma once

#include "base/clock.h"
#include "code/settings.h"
#include "report/capture.h"
#include "sandbox/sandbox.h"

#include <limits.h>

/* How long a worker gets, after its time-out, to report the time-out itself. */
#define WORKER_GRACE (2 * SECOND)

enum language {
    LANGUAGE_JS,
    LANGUAGE_PYTHON,
    LANGUAGE_COUNT,
};

struct worker_recipe {
    const cordon_config *config;  /* the policy plugin, with no callback */
    const struct policy *machine; /* the caller's policy, which only chooses the backend and the image */
    struct code_settings settings;
    enum language language;
    char interpreter[PATH_MAX]; /* inside; "" until a start has found it */
};

struct worker {
    struct sandbox sandbox;
    struct command command;
    struct capture stderr_capture;
};

/* Returns once the worker is ready. It must not move, and worker_stop follows in any case. */
bool worker_start(struct worker *worker, struct worker_recipe *recipe, int cancel_fd, cordon_error **error);
/* Whether a worker that has had no program is still there. */
bool worker_is_waiting(const struct worker *worker);
/* Reads some of its stderr. False if there was nothing. */
bool worker_read_stderr(struct worker *worker);
/* For one whose output has ended: appends its exit status and stderr. True if it ran out of memory. */
bool worker_explain_exit(struct worker *worker, struct buffer *text);
void worker_stop(struct worker *worker);
