#pragma once

#include "backend/backend.h"

bool kubernetes_collect(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error);
