#pragma once

#include "cordon.h"

/*
 * As cordon_sandbox_start, under workspace-write unless the configuration names a policy. The sandbox stops when the
 * returned descriptor is closed, so a caller that is killed takes it along. -1 on failure.
 */
int named_start_tied(const char *name, const cordon_config *config, cordon_error **error);
