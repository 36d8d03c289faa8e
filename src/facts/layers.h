/* Files of an image, as an overlay of its layers would show them. The layers are untrusted, and never change. */
#pragma once

#include "base/arena.h"

/* The text of a regular file of at most 1 MiB, or NULL. Links are followed, and cannot lead out of the image. */
const char *layers_read(struct arena *arena, const struct strings *layers, const char *path);
