#pragma once

#include "backend/backend.h"

/* The collect of backend.h. */
bool docker_collect(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error);
