/*
 * The store on disk. docs/images.md states the format, which every later release must open.
 *
 * A name is a link to a record, and a record lists layers. Whoever uses a record, a layer, an upper folder or a work
 * folder has a flock on it, and a sweep takes only what it can lock itself and no record lists.
 */
#pragma once

#include "base/caller.h"
#include "base/id_map.h"
#include "base/json.h"

#define IMAGE_STORE_VERSION 1
#define IMAGE_LAYER_LIMIT 128
#define IMAGE_CONFIG_LIMIT ((size_t)4 << 20)
/* The folder with a layer's files, inside the layer's own. */
#define LAYER_FILES "files"

struct image_store {
    struct arena *arena;
    const char *path;
    int folder;
};

#define NO_IMAGE_STORE ((struct image_store){.folder = -1})

/* Makes the store if there is none. image_store_close follows in any case. */
bool image_store_open(struct image_store *store, struct arena *arena, const struct caller *caller,
                      cordon_error **error);
/* Whether there is a store. Makes nothing. */
bool image_store_exists(const struct caller *caller);
void image_store_close(struct image_store *store);
/* Locks a file in locks/, for as long as the descriptor that comes back is open. -1 on failure. */
int image_store_lock(const struct image_store *store, const char *name, int cancel_fd, cordon_error **error);
/* Opens and flocks what path names in the store. -1 and ENOENT also if it went while this waited for the lock. */
int image_store_hold(const struct image_store *store, const char *path, int operation);

#define auto_image_store __attribute__((cleanup(image_store_close)))

/* A private folder in work/, which counts as dead once its lock has gone. */
struct image_work {
    const char *path; /* absolute */
    int folder;
};

bool image_work_make(struct image_work *work, const struct image_store *store, const char *prefix,
                     cordon_error **error);

struct stored_layer {
    const char *name; /* of its folder in layers/ */
    uint64_t size;    /* of its files, in bytes */
};

struct stored_layers LIST_OF(struct stored_layer);

struct image_record {
    const char *file; /* its name in records/ */
    const char *name, *id, *stored_at;
    const char *id_map;          /* the tag of the id map that its files' owners follow */
    bool is_own, is_pulled;      /* see image_is_own; and whether its name says where to get it again */
    struct stored_layers layers; /* lowest first */
    const char *config;          /* OCI, as JSON */
};

/* The one spelling of a name that the store uses, or NULL if it is no name. */
const char *image_full_name(struct arena *arena, const char *name, cordon_error **error);
/* What that name's link in names/, and its lock, are called. */
const char *image_file_name(struct arena *arena, const char *full_name);
bool image_record_read(const struct image_store *store, int fd, struct image_record *record, cordon_error **error);
/* Writes a new record and points its name at it. The caller has the lock IMAGE_RECORDS_LOCK. */
bool image_record_publish(const struct image_store *store, struct image_record *record, cordon_error **error);

/* Taken briefly, to publish or to sweep. No image has this file name. */
#define IMAGE_RECORDS_LOCK ".records"

/* Opens the record that a full name points at, and holds it. *hold is -1, with no error, if there is none. */
bool image_record_hold(const struct image_store *store, const char *full_name, struct image_record *record, int *hold,
                       cordon_error **error);
/* Whether the caller's ids own the record's files as they should. */
bool image_record_check_ids(struct arena *arena, const struct image_record *record, const struct id_map *map,
                            cordon_error **error);
