/* What /sys/fs/cgroup shows inside, from which runtimes size their heaps and thread pools. */
#pragma once

#include "backend/native/cgroup.h"
#include "backend/native/steps.h"

/* Adds nothing if neither memory nor CPUs are limited. */
void cgroup_view_add(struct arena *arena, const struct cgroup *cgroup, struct kernel_steps *steps);
