/* The first and the last event of a run. Both accept a NULL audit. */
#pragma once

#include "report/audit.h"
#include "report/report.h"

bool audit_run_start(struct audit *audit, const struct report *report, const char *program, cordon_error **error);
bool audit_run_end(struct audit *audit, const struct report *report, cordon_error **error);
