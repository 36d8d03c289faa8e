/* The user namespace of a native sandbox, and the shedding of every capability in it. */
#pragma once

#include "init/walls.h"

/* For an ordinary user: enters a new user namespace, in which only that user exists. */
bool identity_enter_own_namespace(cordon_error **error);
/* For root: makes walls->user_namespace, without entering it; and, once the ids are known, maps them. */
bool identity_make_namespace(struct walls *walls, cordon_error **error);
bool identity_map_ids(struct walls *walls, cordon_error **error);
void identity_close(struct walls *walls);
/* Becomes the plan's user. The command then gets no capability, not even as uid 0. */
bool identity_assume(const struct walls *walls, cordon_error **error);
bool identity_drop_capabilities(cordon_error **error);
