/* A container's owner: a user, machine and state folder. Only the owner sees a run's lease, and may judge it dead. */
#pragma once

#include "base/arena.h"

#define ID_LABEL "cordon.id"
#define CONTAINER_PREFIX "cordon-"
#define OWNER_LABEL_COUNT 3

struct owner {
    struct label {
        const char *name, *value;
    } labels[OWNER_LABEL_COUNT];
};

/* leases is the folder of leases. */
struct owner owner_identify(struct arena *arena, const char *leases);
