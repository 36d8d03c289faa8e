/* cordon-init reaches a pod in an immutable ConfigMap that is named after its content, and that all runs share. */
#pragma once

#include "kube/client.h"

#define INIT_MAP_PREFIX "cordon-init-"
#define INIT_MAP_KEY "cordon-init"

/* It starts zeroed. */
struct init_map {
    const char *name;
    const char *architecture; /* as a node's label has it */
    struct buffer program;
    bool exists;
};

/* Reads cordon-init, and asks the cluster whether it has that. It changes nothing there. */
bool init_map_look_up(struct init_map *map, struct kube *kube, cordon_error **error);
/* Makes the ConfigMap if it was missing, and frees the program. */
bool init_map_provide(struct init_map *map, struct kube *kube, cordon_error **error);
