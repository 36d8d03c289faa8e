/* The container that holds a pod's files; see wire/store.h. No command runs in it. */
#pragma once

#include "base/error.h"

bool store_is_mode(const char *mode);
/* arguments starts with the mode, and ends with NULL. */
bool store_run(char **arguments, cordon_error **error);
/* In the sandbox's container: keeps the store, if the pod has one, for as long as this process lives. */
void store_hold(void);
