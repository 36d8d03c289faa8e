/*
 * An image on its way into the store. Nothing of it can be seen until draft_publish, and draft_close or gc removes
 * the rest. For use from one thread; the layers are unpacked side by side, each by a process of its own.
 *
 *     draft_open; draft_add_layer for each, lowest first; draft_unpack_start and draft_unpack_finish for each that
 *     draft_needs; draft_publish; draft_close.
 */
#pragma once

#include "image/call.h"
#include "image/program/job.h"

/* A layer as it arrives: a tar that is plain, or compressed with gzip or zstd. */
struct layer_source {
    int fd;             /* a file or a blocking pipe, read to its end. It stays the caller's. */
    const char *digest; /* "sha256:..." of those bytes, or NULL if it is unknown */
    int64_t size;       /* their number, or -1 if it is unknown */
    const char *form;   /* NULL for an OCI layer; see worker_unpack */
};

struct draft_layer {
    const char *diff_id; /* the digest of the plain tar; NULL until it is known */
    struct stored_layer stored;
    int hold;            /* on its folder, in the store or in the draft */
    const char *made_at; /* its folder in the draft, once there is one */
    bool is_needed;
    struct image_call unpacker;
};

struct image_draft {
    struct job *job;
    struct image_work work;
    struct LIST_OF(struct draft_layer) layers;
    uint64_t size_limit;
};

/* draft_close follows in any case. */
bool draft_open(struct image_draft *draft, struct job *job, cordon_error **error);
/* diff_id may be NULL if nothing states it. Refuses a malformed one, and more than IMAGE_LAYER_LIMIT layers. */
bool draft_add_layer(struct image_draft *draft, const char *diff_id, cordon_error **error);
/* False for a layer that the store has, that came earlier in this image, or that has been unpacked. */
bool draft_needs(const struct image_draft *draft, size_t index);
/* Starts a confined process that unpacks the layer and checks both digests and the size. */
bool draft_unpack_start(struct image_draft *draft, size_t index, const struct layer_source *source,
                        cordon_error **error);
/*
 * Waits for that process, so close the pipe's other end first. If it fails early, writing to the pipe gives EPIPE,
 * and this says why. After a failure, the layer may be started again.
 */
bool draft_unpack_finish(struct image_draft *draft, size_t index, cordon_error **error);
/* Adds a layer that a held record lists. */
bool draft_add_stored(struct image_draft *draft, const struct stored_layer *stored, cordon_error **error);
/* Makes a needed layer by moving a folder, which must be in the form that overlayfs reads, into it. */
bool draft_adopt(struct image_draft *draft, size_t index, int parent, const char *name, cordon_error **error);
/* Makes a needed layer out of the tar that a request of cordon-image's writes. */
bool draft_unpack_from(struct image_draft *draft, size_t index, const char *const *words, int folder,
                       cordon_error **error);
/* config is the image's OCI configuration, byte for byte, since its digest is the image's id. */
bool draft_publish(struct image_draft *draft, const char *config, size_t length, cordon_error **error);
void draft_close(struct image_draft *draft);

#define auto_draft __attribute__((cleanup(draft_close)))
