/* What the caller keeps of a run: its output, and the report of what happened and what was really applied. */
#pragma once

#include "sandbox/run.h"

#define REPORT_VERSION 1

const char *outcome_name(enum outcome outcome);
/* Of a run that never began. */
enum outcome outcome_of_error(const cordon_error *error);
/* Takes over the run's error. */
cordon_result *result_new(struct run *run, cordon_error **error);
/* Takes over json, which came from malloc. */
void result_replace_report(cordon_result *result, char *json);

/* A result as it arrives from a keeper. */
struct result_parts {
    const char *outcome;
    int exit_code;
    bool truncated;
    struct buffer *streams; /* two, which are taken over, as is the error */
    const char *json;
    cordon_error *error;
};

cordon_result *result_assemble(struct result_parts *parts, cordon_error **error);
void report_guarantees(bool *failed, json_object *parent, const struct guarantees *guarantees);
