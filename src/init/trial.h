/* Tries kernel features for cordon doctor, in a namespace that ends with this process. The library may not fork. */
#pragma once

#include "base/error.h"

/* Takes one of the TRIAL_ names. It starts no program. */
bool trial_run(const char *name, cordon_error **error);
