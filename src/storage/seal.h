/*
 * A mounted overlay does not notice that an apply has put a folder beneath one of its own. It leaves no whiteout for a
 * file that the command then deletes there, and the file would come back. So such a folder is sealed until the overlay
 * is unmounted: it is opaque, with a second mark that tells it from a folder that the command replaced.
 */
#pragma once

#include "storage/apply.h"

#define OPAQUE_MARK "user.overlay.opaque"
#define SEAL_MARK "user.overlay.cordon.sealed"

bool seal_folder(int layer, const char *path);
/* For a layer that is not mounted. The deletions in the folder become whiteouts. After a failure it stays sealed. */
bool seal_lift(int layer, const char *path, const struct changes *changes);
