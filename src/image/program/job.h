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
    bool is_pulled;         /* so it can be had again from the registry that its name names */
};

/* Each of these stores an image under job->name through a draft (draft.h). The name's lock is held already. */

/* From the registry that job->name names. */
bool pull_from_registry(struct job *job, cordon_error **error);
/* The local engine's copy of reference. ERROR_NOT_FOUND if it has none, ERROR_UNAVAILABLE if no engine answers. */
bool import_from_engine(struct job *job, const char *reference, cordon_error **error);
/* A root file system as a tar, an OCI archive or a `docker save` file. fd may be a pipe. subject is for messages. */
bool import_archive(struct job *job, int fd, const char *subject, cordon_error **error);
/* A root file system, an OCI layout, or an unpacked `docker save` file. */
bool import_folder(struct job *job, int folder, const char *subject, cordon_error **error);
/* The image of this record, and on top of it, unless way is "none", the upper folder by "move" or "copy". */
bool commit_image(struct job *job, const char *record_file, const char *way, int upper, cordon_error **error);

/* Writes the image job->name as an OCI archive. */
bool save_image(struct job *job, int fd, cordon_error **error);
