/* The agent's own process under cordon agent --outside. */
#pragma once

#include "cordon.h"

/* Runs it with cordon's own terminal and streams, and returns its exit status as a shell would. */
int host_agent_run(const cordon_agent *agent);
