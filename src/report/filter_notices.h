/* Names the walls of the seccomp filter that a failed command met. */
#pragma once

#include "report/verdict.h"

void filter_notices_log(struct report *report, const struct command_end *end);
