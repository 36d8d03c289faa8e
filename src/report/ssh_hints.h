/* Hints for what ssh, git and ssh-add print when they lack the caller's keys or known hosts. */
#pragma once

#include "report/report.h"

void hint_ssh(struct report *report, const char *output);
