/* One request to cordon-image. The program has the caller's environment, and the library's socket as descriptor 3. */
#pragma once

#include "base/id_map.h"
#include "base/log.h"
#include "image/layout.h"

struct job {
    struct arena *arena;
    struct caller caller;
    struct log log; /* lines and progress go to the library; use it from one thread at a time */
    struct image_store store;
    struct id_map id_map;
    const char *name;       /* that the image will have in the store, as the user wrote it */
    struct strings exposed; /* see credentials_query */
    bool is_own;            /* see image_is_own */
};

/* Each of these stores an image under job->name through a draft (draft.h). The name's lock is held already. */

/* From the registry that job->name names. */
bool pull_from_registry(struct job *job, cordon_error **error);
/* The local engine's copy of reference. ERROR_NOT_FOUND if it has none, ERROR_UNAVAILABLE if no engine answers. */
bool import_from_engine(struct job *job, const char *reference, cordon_error **error);
/* A root file system as a tar, an OCI archive or a `docker save` file. fd may be a pipe. subject is for messages. */
bool import_archive(struct job *job, int fd, const char *subject, cordon_error **error);
