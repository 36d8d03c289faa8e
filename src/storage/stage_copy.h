/* Where no overlay can be mounted, the stage's layer is a copy of the whole workspace. */
#pragma once

#include "storage/store.h"

/* Fills the empty layer, and records every entry. What cannot be read is left out, as are sockets and FIFOs. */
bool copy_workspace(const struct store *store, cordon_error **error);
