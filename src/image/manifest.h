/* The JSON documents that describe an image, in OCI's form or Docker's. They are hostile input. Pure. */
#pragma once

#include "base/arena.h"

#define MANIFEST_LIMIT ((size_t)4 << 20)
/* How many indexes may lie above a manifest. */
#define INDEX_DEPTH_LIMIT 4

struct descriptor {
    const char *digest; /* passes digest_hex, so it is safe in a URL or a path */
    int64_t size;       /* not negative */
};

struct manifest {
    bool is_index;
    struct descriptor chosen;                 /* of an index: its entry for this machine, which may be another index */
    struct descriptor config;                 /* of a manifest: at most IMAGE_CONFIG_LIMIT bytes */
    struct LIST_OF(struct descriptor) layers; /* lowest first; at most IMAGE_LAYER_LIMIT */
};

/* The digits of "sha256:" and 64 hex digits in lower case, or NULL for any other text or none. */
const char *digest_hex(const char *text);
/* Reads a manifest or an index. Refuses an index with nothing for this machine, and whatever is not an image. */
bool manifest_read(struct arena *arena, const char *bytes, size_t length, struct manifest *manifest,
                   cordon_error **error);
/* Gives a valid diff id for each of layer_count layers. Refuses the configuration of another platform's image. */
bool manifest_read_config(struct arena *arena, const char *bytes, size_t length, size_t layer_count,
                          struct strings *diff_ids, cordon_error **error);
