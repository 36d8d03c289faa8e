/* Reads limits and mounts back from inside, because engines drop what they cannot apply and still report success. */
#pragma once

#include "backend/docker/spec.h"
#include "backend/link.h"

bool confirm_container(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error);
/* The part of that which needs only the spec's plan and layout. */
bool confirm_mounts(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error);
