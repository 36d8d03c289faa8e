/* The parts of an image's name. Pure. */
#pragma once

#include "base/arena.h"

#define DEFAULT_REGISTRY "docker.io"

struct reference {
    const char *registry;
    const char *repository; /* as written, with the registry if that was */
    const char *version;    /* a digest or a tag, and never empty: a pull without one fetches every tag */
    const char *host;       /* [:PORT] that serves the registry's API */
    const char *path;       /* the repository, as that API names it */
};

bool reference_parse(struct arena *arena, const char *text, struct reference *reference, cordon_error **error);
/* For a new name with no digest: that it follows the whole grammar of names and tags, so that engines load the image.
 */
bool reference_check_portable(const char *text, cordon_error **error);
