/* The files in a pod's store, which is the working directory. Only root can give them another owner. */
#pragma once

#include "base/error.h"
#include "init/tar.h"

/* An empty file or a folder, and the folders above it. Sets errno when it fails. */
bool store_make_node(char *path, mode_t mode, uid_t uid, gid_t gid);
/* From stdin, before any command has run. What exists is filled in place, since the sandbox has it mounted. */
bool store_unpack(cordon_error **error);
/* To stdout. Commands may be changing the part meanwhile, so no link is followed. */
bool store_pack(const char *part, cordon_error **error);
/* Whether store_pack has written anything since the last call. */
bool store_has_progressed(void);
