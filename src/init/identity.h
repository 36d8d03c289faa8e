/* The user namespace of a native sandbox, and the shedding of every capability in it. */
#pragma once

#include "init/user.h"
#include "init/walls.h"

#include <sys/stat.h>

/* For an ordinary user: enters a new user namespace, in which only that user exists, with these ids. */
bool identity_enter_own_namespace(uid_t uid, gid_t gid, cordon_error **error);
/* For an ordinary user with an image: enters a user namespace with the plan's ids. */
bool identity_enter_image_namespace(const struct walls *walls, cordon_error **error);
/* For root with an image: a user namespace for an id-mapped mount, on which the plan's user owns what owner does. */
int identity_make_owner_map(const struct walls *walls, const struct stat *owner, cordon_error **error);
/* For root: makes walls->user_namespace, without entering it; and, once the ids are known, maps them. */
bool identity_make_namespace(struct walls *walls, cordon_error **error);
bool identity_map_ids(struct walls *walls, cordon_error **error);
void identity_close(struct walls *walls);
/* Becomes the plan's user. The command then gets no capability, not even as uid 0. */
bool identity_assume(const struct walls *walls, cordon_error **error);
/* Instead of both: becomes uid 0, whose commands get ROOT_CAPABILITIES. Its own go when it confines itself. */
bool identity_assume_root(const struct walls *walls, struct users *users, cordon_error **error);
bool identity_drop_capabilities(cordon_error **error);
