/* A manager is a configuration, and the one-shot runs in progress under it. Runs share nothing else. */
#pragma once

#include "cordon.h"

/* cordon_run under another configuration. The manager's shutdown cancels it like any of its runs. */
cordon_result *manager_run(cordon_manager *manager, const cordon_config *config, cordon_request *request,
                           cordon_error **error);
