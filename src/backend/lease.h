/*
 * A run's private folder in the state folder. The run is live while its lease file is locked, and the kernel drops
 * that lock however the owner ends. The file is made before the folder and removed after it.
 */
#pragma once

#include "base/caller.h"

struct lease {
    int fd;
    const char *file;
    const char *folder; /* with links followed; only its owner can enter it */
};

#define NO_LEASE ((struct lease){.fd = -1})

enum lease_state {
    LEASE_LIVE, /* also when that cannot be ruled out */
    LEASE_DEAD,
    LEASE_ABSENT,
};

/* The folder that holds this user's leases, made if need be. */
const char *leases_folder(struct arena *arena, const struct caller *caller, cordon_error **error);
bool lease_take(struct lease *lease, struct arena *arena, const struct caller *caller, const char *id,
                cordon_error **error);
/* Removes the folder and the file. Does nothing without a lease. */
void lease_release(struct lease *lease);

enum lease_state lease_inspect(const char *leases, const char *id);
/* Removes the folders of dead runs that began at least minimum_age nanoseconds ago, and adds their ids to removed. */
bool leases_collect(struct arena *arena, const char *leases, int64_t minimum_age, struct strings *removed,
                    cordon_error **error);
/* Whether the periodic task of this name last began at least interval ago. If so, it counts as begun now. */
bool task_is_due(struct arena *arena, const struct caller *caller, const char *name, int64_t interval);
