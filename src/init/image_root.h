/* An image's layers as the root file system. base is the root of cordon's own making, which is stacked on "/". */
#pragma once

#include "init/walls.h"

/* A mount in base, and where it goes in the image. Both paths are relative. */
struct graft {
    const char *source, *target;
};

struct grafts LIST_OF(struct graft);

/* Mounts the overlay in base, with a mount point for each of base's mounts. */
bool image_root_mount(const struct walls *walls, int base, struct grafts *grafts, struct arena *arena,
                      cordon_error **error);
/* Once base is read-only: copies its mounts into the overlay, which then takes its place. */
bool image_root_take_over(int *base, const struct grafts *grafts, struct arena *arena, cordon_error **error);
