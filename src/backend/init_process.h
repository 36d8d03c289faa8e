/* cordon-init as a child of this process, for the backends that need no engine. */
#pragma once

#include "backend/backend.h"
#include "base/process.h"

/* Sets the instance's link, which has yet to be greeted. */
bool init_process_start(struct instance *instance, const char *mode, struct process *process, cordon_error **error);
