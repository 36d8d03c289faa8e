/* The native backend's plan, as cordon-init receives it. */
#pragma once

#include "base/id_map.h"
#include "wire/frame.h"
#include "wire/messages.h"

#include <sys/types.h>

struct wall_step {
    enum step step;
    uint64_t flags;
    const char *target;
    const char *text;
    uint64_t size; /* for a device: a group that opens it, or 0 */
};

struct image_walls {
    struct strings layers; /* lowest first; none without an image */
    const char *upper;     /* holds upper/ and work/; "" for a read-only root */
    struct id_map id_map;
    bool has_root_inside;
    struct LIST_OF(gid_t) groups;
    struct strings shared; /* the host's folders in which ids other than the caller's could make files */
    uint64_t pids;         /* a limit on processes that no cgroup enforces, or 0 */
};

struct walls {
    struct image_walls image;
    bool by_root;       /* built with root's own privileges, not in a user namespace */
    int user_namespace; /* by_root: the one to enter last */
    int id_maps[2];     /* its uid_map and gid_map, until they are written */
    int cover_socket;   /* on which the monitor takes MESSAGE_COVER, or -1 */
    uid_t uid;
    gid_t gid;
    uid_t root_shown_as; /* if not 0, one more user namespace gives uid 0 this number */
    uint64_t cgroup_version;
    struct strings cgroups;
    struct LIST_OF(struct wall_step) steps; /* of the latest part */
};

enum walls_part {
    WALLS_FIRST_PART, /* the cgroups, and the mounts that every sandbox has */
    WALLS_IMAGE_PART, /* only with an image: its layers, and the ids */
    WALLS_SECOND_PART /* the ids, and the plan's mounts */
};

/* Fails unless a frame arrives that holds that whole part, and nothing else. */
bool walls_receive(struct walls *walls, enum walls_part part, int link, struct arena *arena, cordon_error **error);

/* An id as the process that builds the walls must name it. */
static inline unsigned walls_outside_id(const struct walls *walls, unsigned id)
{
    if (walls->by_root && walls->image.layers.count)
        return STAND_IN_FOR_ROOT + id;
    return walls->by_root && id == 0 ? STAND_IN_FOR_ROOT : id;
}
