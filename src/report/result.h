/* What the caller keeps of a run: its output, and the report of what happened and what was really applied. */
#pragma once

#include "report/report.h"

cordon_result *result_new(const struct report *report, cordon_error **error);
/* The report's suggests_flag. False for a result from a keeper. */
bool result_suggests_flag(const cordon_result *result);
/* Takes over json, which came from malloc. */
void result_replace_report(cordon_result *result, char *json);
/* For a step that fails after the command has ended. The output and the rest of the report stay. */
void result_fail(cordon_result *result, cordon_error **cause);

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
