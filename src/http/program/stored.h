/*
 * A sandbox's files as they were at one moment: an image, or for a sandbox without one, a copy of its home. Snapshots,
 * paused sandboxes and sandboxes that started from them hold them, and they are removed when the last lets go.
 */
#pragma once

#include "http/program/jobs.h"
#include "http/program/keys.h"

#include <sys/queue.h>

#define STORED_ID_SIZE 25
#define STORED_IMAGE_PREFIX "cordon-stored-"
/* For each key, beside --max-stored. */
#define STORED_COUNT_LIMIT 10000

enum stored_kind {
    STORED_HOME,
    STORED_NATIVE,
    STORED_DOCKER,
};

/* Fixed once it is made, so a job may read it. */
struct stored {
    char id[STORED_ID_SIZE];
    char owner[KEY_ID_SIZE];
    char image[sizeof STORED_IMAGE_PREFIX + STORED_ID_SIZE]; /* unused for a home */
    enum stored_kind kind;
    uint64_t size; /* without the template's own image */

    /* stored.c's own. */
    unsigned holds;
    struct job removal;
    LIST_ENTRY(stored) others;
};

/* What one job stores. The caller sets the first three members. */
struct storing {
    cordon_sandbox *sandbox;
    const char *home;            /* its folder, or NULL if it has an image */
    const struct stored *origin; /* what it started from, or NULL */

    struct stored *stored; /* held for the caller from storing_begin on */
    uint64_t room, size;
    enum stored_kind kind;
};

/* On the loop. ERROR_EXCEEDED if the key has no room. */
bool storing_begin(struct storing *storing, const struct key *owner, cordon_error **error);
/* In a job. The sandbox stands still meanwhile. */
bool storing_work(struct storing *storing, cordon_error **error);
/* On the loop, after a success or a failure: the files, held, or NULL. cause is the job's error. */
struct stored *storing_end(struct storing *storing, const cordon_error *cause, cordon_error **error);

/* Both take NULL. */
struct stored *stored_hold(struct stored *stored);
void stored_release(struct stored *stored);
/* In a job: makes a new sandbox start from these files. home is its empty folder, if it has no image. */
bool stored_prepare(const struct stored *stored, cordon_config *config, const char *home, cordon_error **error);

/* At the start, in this order. What nobody has found and held by the last call is a leftover, and is removed. */
bool stored_load(cordon_error **error);
struct stored *stored_find(const char *id);
void stored_sweep(void);
