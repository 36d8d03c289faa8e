/*
 * What a remote engine cannot bind is shipped to it. Each bind that does not merely repeat the one around it is a
 * parcel, and the parcels lie side by side, by number, in one volume: the store.
 */
#pragma once

#include "base/hash.h"
#include "base/log.h"
#include "plan/plan.h"
#include "storage/entry.h"

struct shipped {
    const char *path;
    struct entry entry;
    uint64_t digest; /* a command that forges a collision hides only its own change */
    bool has_returned;
};

struct parcel {
    const struct mount *mount;
    const char *folder; /* on this machine: the mount's source, or the folder that holds it */
    const char *only;   /* the name of a single file in it, or NULL */
    struct manifest LIST_OF(struct shipped) manifest; /* of a writable one, sorted */
    struct strings withheld; /* paths that were not shipped as they are, and so never come back */
};

struct shipment {
    struct arena *arena;
    const struct plan *plan;
    const struct mounts *mounts;
    int cancel_fd;
    bool caller_is_root_inside;
    struct parcels LIST_OF(struct parcel) parcels;
};

/* Finds the parcels, and writes them to fd as a tar archive. */
bool shipment_pack(struct shipment *shipment, int fd, cordon_error **error);
/* After a return to a folder that only cordon writes: reads the manifest anew, in place of what arena held. */
bool parcel_renew(const struct shipment *shipment, struct parcel *parcel, struct arena *arena, cordon_error **error);
/* Where a bind of the layout lies in the store. */
const char *shipment_place(const struct shipment *shipment, const struct mount *bind);
struct shipped *parcel_find(const struct parcel *parcel, const char *path);
/* fd is the engine's archive of the parcel, and untrusted. Applies what differs from the manifest, or nothing. */
bool parcel_return(struct shipment *shipment, struct parcel *parcel, int fd, const char *id, const struct log *log,
                   cordon_error **error);
