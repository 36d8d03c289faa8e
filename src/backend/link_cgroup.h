/* A container's cgroup and its machine's swap, as seen from inside. */
#pragma once

#include "backend/cgroup_files.h"

struct cgroup_files link_cgroup(struct link *link, unsigned version);
/* As cgroup_measure. */
bool link_cgroup_measure(struct link *link, unsigned version, struct usage *usage);
bool link_machine_has_swap(struct link *link);
