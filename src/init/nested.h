/* --allow-nested: the calls that PID 1 makes for a command which has a mount namespace of its own. */
#pragma once

#include "init/init.h"
#include "init/stopped_call.h"

/* Each returns an errno, 0, or one of the ANSWER_ values. */
int nested_mount(struct init *init, const struct stopped_call *call);
int nested_unlink(const struct stopped_call *call);
int nested_rename(const struct stopped_call *call);
