/* The pod that carries out a plan. These functions do no I/O. */
#pragma once

#include "backend/kubernetes/init_map.h"
#include "backend/kubernetes/pod_names.h"
#include "plan/plan.h"

#define POD_INIT_FOLDER "/.cordon"
#define POD_INIT POD_INIT_FOLDER "/" INIT_MAP_KEY

struct pod_spec {
    const char *id, *name;
    const struct plan *plan;
    const struct init_map *init_map;
};

/* With one container, and no mount but cordon-init's. NULL if memory runs out. */
json_object *pod_spec_to_json(struct arena *arena, const struct pod_spec *spec);
/* What the container's cgroup must then show. */
struct limits pod_spec_limits(const struct plan *plan);
/* Asks for the runtime's seccomp profile, which "restricted" demands. False if the pod names a profile already. */
bool pod_spec_add_profile(json_object *pod);
/* Lets the sandbox's container, which is the last, start as the image's user. False if memory runs out. */
bool pod_spec_leave_user_to_image(json_object *pod);
/* A cluster may change a pod as it admits it. This fails if that has opened a wall. */
bool pod_spec_check_admitted(json_object *sent, json_object *admitted, cordon_error **error);
/* Whether it added a container that runs beside the sandbox. */
bool pod_spec_has_sidecar(json_object *sent, json_object *admitted);
