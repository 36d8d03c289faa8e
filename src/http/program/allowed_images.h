/* The images that a request may name. */
#pragma once

#include "base/error.h"

/* ERROR_DENIED unless it is a --template's image, or matches an --allow-image. */
bool image_is_allowed(const char *image, cordon_error **error);
