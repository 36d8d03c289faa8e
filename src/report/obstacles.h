/* Explains why a request that the proxy allowed could not work as it would outside. */
#pragma once

#include "report/clues.h"
#include "report/report.h"

/* Logs those that it has not logged before. */
void obstacles_log(struct traffic *traffic, const struct policy *policy, const struct log *log);
/* For a failed command: names the network walls that the proxy cannot be sure of. argv is the command's. */
void obstacles_guess(struct report *report, const struct clues *clues, const struct strings *argv);
