/* Getting a root file system into the engine: the user's image, or a bare one to mount the host's folders on. */
#pragma once

#include "base/log.h"
#include "engine/engine.h"
#include "plan/plan.h"

#define BARE_IMAGE_LABEL "cordon.id=bare-image"

struct image {
    const char *name;       /* what to create the container from */
    struct strings volumes; /* normal paths */
    struct image_config config;
    const char *config_json; /* all of it, as the engine gave it */
    struct mounts links;     /* the plan's links that a bare image holds */
};

/* Finds the policy's image, pulling it as the policy says. */
bool image_obtain(struct engine *engine, const struct policy *policy, const struct log *log, struct image *image,
                  cordon_error **error);
/* Whether the name still leads to that image. */
bool image_is_current(struct engine *engine, const char *name, const struct image *image);

/* Names the bare image for a plan. It may not be in the engine yet. */
void bare_image_describe(struct arena *arena, const struct plan *plan, struct image *image);
bool bare_image_import(struct engine *engine, const struct image *image, cordon_error **error);
