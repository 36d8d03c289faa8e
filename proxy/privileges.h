/* What the proxy gives up, before it holds a secret or reads a byte from the sandbox. */
#pragma once

#include "base/error.h"

bool privileges_drop(cordon_error **error);
