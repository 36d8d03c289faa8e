/* Says how a run ended, and which flag would lift each limit that it met. */
#pragma once

#include "sandbox/run.h"

#define EXIT_TIMEOUT 124
#define EXIT_REFUSED 125
#define EXIT_SIGNAL_BASE 128

/* Sets the run's outcome, exit_code and signal, and logs the notices. */
void verdict_reach(struct run *run);
