/* After a command has failed, names the flag that would have let it through the wall that it met. */
#pragma once

#include "report/report.h"

/* For a program that the sandbox could not find. False, and silent, unless the host has it. */
bool hint_missing_program(struct report *report, const char *program);
/* Reads what is kept of stdout and stderr. Silent after a success. */
void hint_from_output(struct report *report, const struct capture *const captures[2], const struct strings *argv);
