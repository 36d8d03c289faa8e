/* The request that creates a container. Pure. It holds no argument or variable of the command. */
#pragma once

#include "backend/docker/layout.h"
#include "backend/docker/owner.h"
#include "backend/docker/traits.h"

struct spec {
    const char *id;
    const char *image;
    const struct plan *plan;
    const struct layout *layout;
    const struct traits *traits;
    struct owner owner;
    const char *holder; /* for the stream link: the container whose volume the binds lie in */
};

/* The plan's limits, without those that this engine cannot enforce. The plan does not report those as enforced. */
struct limits spec_limits(const struct spec *spec);
/* NULL when memory runs out. */
json_object *spec_to_json(struct arena *arena, const struct spec *spec);
