/* Turns a plan's mounts into the two kinds that an engine has: binds and tmpfs. */
#pragma once

#include "backend/docker/image.h"

#define INSIDE_INIT INSIDE_FOLDER "/cordon-init"
#define PINS INSIDE_FOLDER "/pins"
#define LINK_SOCKET_NAME "link"
#define INSIDE_LINK_SOCKET INSIDE_FOLDER "/" LINK_SOCKET_NAME

struct layout {
    struct mounts mounts;    /* only MOUNT_BIND and MOUNT_SCRATCH */
    struct strings pins;     /* the paths that must have a second mount on top */
    const char *link_folder; /* on the host; it is INSIDE_FOLDER in the container */
};

/*
 * Makes what the binds need in folder, which is private and empty. A remote layout leaves the mounts with is_pin to its
 * backend, which must make each in a read-only view of the copies and not at its target. That view needs no cover,
 * since hidden files are not copied.
 */
bool layout_make(struct arena *arena, const struct plan *plan, const struct image *image, const char *folder,
                 bool is_remote, struct layout *layout, cordon_error **error);
/* The permissions of the top of a scratch space. */
mode_t scratch_mode(const struct plan *plan, const struct mount *mount);
