/*
 * The native backend's half of cordon-init. The process that the manager started makes the namespaces, starts PID 1
 * in them, and stays outside as its monitor: when the link closes, it ends PID 1 and removes the cgroups. So even a
 * caller that was killed leaves nothing. It also puts back the mounts that the guard asks for.
 */
#pragma once

#include "init/init.h"

/* Returns true only in PID 1, inside the walls. */
bool native_enter(struct init *init, bool by_root, bool has_image, cordon_error **error);
