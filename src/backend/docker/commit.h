/* Makes an image in the engine of a container's root. */
#pragma once

#include "backend/docker/container.h"

/*
 * Nothing may be writing in the container. base is the image that it was made from. The call has a connection and an
 * arena of its own, so other threads may use the container's meanwhile.
 */
bool commit_container(const struct container *container, const struct image *base, const char *name, int cancel_fd,
                      cordon_error **error);
