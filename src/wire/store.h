/* The command lines of cordon-init in a pod's second container, which holds the files. */
#pragma once

#include <inttypes.h>

#define STORE_FOLDER "/.cordon-store"

/* Its PID 1. Each further argument is a mount point to make first, as STORE_NODE_FORMAT: mode, uid, gid, path. */
#define INIT_MODE_STORE "store"
#define STORE_NODE_FORMAT "%o:%u:%u:%s"
#define INIT_MODE_STORE_WAIT "store-wait" /* ends once those are made */
#define INIT_MODE_UNPACK "unpack"         /* a GNU tar archive on stdin */
#define INIT_MODE_PACK "pack"             /* cordon-init pack PART: the same on stdout */

/*
 * After success, those two write this with the count of bytes before it, and wait for stdin to close. A runtime may
 * drop the last output of an exec that has ended.
 */
#define STORE_TRAILER_FORMAT "\nwhole at %020" PRIu64 "\n"
#define STORE_TRAILER_LENGTH 31
