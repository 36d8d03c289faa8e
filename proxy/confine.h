/* The proxy's own walls, in case the sandbox finds a flaw in it or in a library that it uses. */
#pragma once

#include "base/error.h"

/* After privileges_drop, and before any thread starts. root_folder holds trusted certificates, or is "". */
bool confine_proxy(const char *root_folder, cordon_error **error);
