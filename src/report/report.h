/* All that is known of how a command, a program or a sandbox ended. It is plain data, from which a result is made. */
#pragma once

#include "backend/link.h"
#include "report/capture.h"
#include "report/notices.h"
#include "report/traffic.h"
#include "storage/planted.h"

#define REPORT_VERSION 1
#define EXIT_TIMEOUT 124
#define EXIT_REFUSED 125
#define EXIT_SIGNAL_BASE 128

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
    OUTCOME_OUT_OF_DISK,
};

struct report {
    struct arena arena;
    const struct log *log; /* keeps its warnings and notices in this report */
    int64_t started_at;

    /* About the sandbox. Each is NULL if the sandbox did not get that far. */
    const char *id, *backend;
    const struct policy *policy;
    const struct facts *facts;
    const struct plan *plan; /* only once its walls stand */
    unsigned attempts;

    enum outcome outcome;
    int exit_code;
    int signal;
    cordon_error *error; /* when the outcome is OUTCOME_FAILED or OUTCOME_TRAPPED */

    const struct capture *captures[2]; /* NULL for a stream that went to a descriptor */
    uint64_t output_bytes[2];
    struct usage usage;
    struct notices notices;
    bool suggests_flag; /* a notice about a limit or a path names a flag that would help */
    struct traffic traffic;
    struct planted planted;
    json_object *wasm;
    bool is_incomplete; /* memory ran out while it was filled in */
};

/* Logs a notice that names such a flag. */
void report_suggest(struct report *report, const char *format, ...) PRINTF_LIKE(2);
/* The same, for a flag that cordon exec takes too. */
#define report_suggest_for_command(report, ...) ((report)->suggests_flag = true, log_notice((report)->log, __VA_ARGS__))

/* Makes it a failure of cordon's, however the command ended. A second failure becomes a warning. */
void report_fail(struct report *report, cordon_error **cause);
/* The JSON text, to free(); or NULL. texts are stdout, stderr, and the two together. */
char *report_to_json(const struct report *report, const struct buffer texts[3], bool is_truncated);
/* Sets the key "error" of a report. error may be NULL. */
void report_error(bool *failed, json_object *report, const cordon_error *error);
void report_free(struct report *report);

void report_guarantees(bool *failed, json_object *parent, const struct guarantees *guarantees);
const char *outcome_name(enum outcome outcome);
/* OUTCOME_FAILED for a name that is unknown. */
enum outcome outcome_named(const char *name);
/* Of a run that never began. */
enum outcome outcome_of_error(const cordon_error *error);
