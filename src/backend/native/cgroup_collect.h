/* Removes the cgroups of runs whose caller and monitor were both killed. */
#pragma once

#include "backend/native/cgroup_place.h"

/* As a backend's collect. It looks where this caller's own runs would go. */
bool cgroup_collect(const struct cgroup_place *place, struct instance *instance, bool only_if_due, size_t *removed,
                    cordon_error **error);
