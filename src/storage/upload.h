/*
 * What a remote engine cannot bind is shipped to it. Each bind that does not merely repeat the one around it is a
 * parcel, and the parcels lie side by side, by number, in one volume: the store.
 */
#pragma once

#include "base/hash.h"
#include "base/log.h"
#include "plan/plan.h"
#include "storage/entry.h"

struct sent_file {
    const char *path;
    struct entry entry;
    uint64_t digest; /* a command that forges a collision hides only its own change */
    bool is_in_archive;
};

struct upload_part {
    const struct mount *mount;
    const char *folder; /* on this machine: the mount's source, or the folder that holds it */
    const char *only;   /* the name of a single file in it, or NULL */
    struct manifest LIST_OF(struct sent_file) manifest; /* of a writable one, sorted */
    struct strings withheld; /* paths that were not shipped as they are, and so never come back */
};

struct upload {
    struct arena *arena;
    const struct plan *plan;
    const struct mounts *mounts;
    int cancel_fd;
    bool caller_is_root_inside;
    struct upload_parts LIST_OF(struct upload_part) parts;
};

/* Finds the parcels, and writes them to fd as a tar archive. */
bool upload_pack(struct upload *upload, int fd, cordon_error **error);
/* After a return to a folder that only cordon writes: reads the manifest anew, in place of what arena held. */
bool part_renew(const struct upload *upload, struct upload_part *part, struct arena *arena, cordon_error **error);
/* Where a bind of the layout lies in the store. */
const char *upload_locate(const struct upload *upload, const struct mount *bind);
struct sent_file *manifest_find(const struct upload_part *part, const char *path);
/* fd is the engine's archive of the parcel, and untrusted. Applies what differs from the manifest, or nothing. */
bool download_apply(struct upload *upload, struct upload_part *part, int fd, const char *id, const struct log *log,
                    cordon_error **error);
