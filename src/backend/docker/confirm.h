/* Reads limits and mounts back from inside, because engines drop what they cannot apply and still report success. */
#pragma once

#include "backend/cgroup_files.h"
#include "backend/docker/spec.h"

/* The container's cgroup, read through the link. */
struct cgroup_files container_cgroup(struct link *link, const struct traits *traits);
bool confirm_container(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error);
/* The part of that which needs only the spec's plan and layout. */
bool confirm_mounts(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error);
