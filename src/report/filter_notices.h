/* Names the walls of the seccomp filter that a failed command met. */
#pragma once

#include "report/report.h"

void filter_notices_log(struct report *report, struct refusals met, const struct capture *errors);
