/* Between a layer's folder, in the form that overlayfs reads, and a tar. Both run as root inside the id map. */
#pragma once

#include "base/id_map.h"
#include "base/units.h"
#include "image/program/digest.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

/* What one image may unpack to. The environment variable lowers or raises the first. */
#define IMAGE_SIZE_LIMIT (128 * GIBIBYTE)
#define IMAGE_SIZE_VARIABLE "CORDON_IMAGE_MAX_SIZE"
#define LAYER_ENTRY_LIMIT 10000000

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"
#define OVERLAY_ATTRIBUTES "user.overlay."
#define OPAQUE_ATTRIBUTE "user.overlay.opaque"

enum tar_form {
    /* Whiteouts and opaque folders are files with reserved names, and act only on lower layers. */
    TAR_OCI,
    /*
     * They are what they are on disk, and also act on earlier entries, so several layers in one tar merge. No name is
     * reserved. Only cordon writes such tars.
     */
    TAR_OVERLAY,
};

/* Opens path as if root were the root folder, for links as well. */
int open_in_root(int root, const char *path, int flags);
/* Attributes of other kinds belong to this machine, or would steer overlayfs. */
bool tar_keeps_attribute(const char *name);

struct unpack_request {
    int from; /* a tar that is plain, or compressed with gzip or zstd */
    int into; /* an empty folder. Paths and links are resolved as if it were the root. */
    enum tar_form form;
    bool has_one_id;         /* so owners are left alone */
    const char *blob_digest; /* of what is read, or NULL */
    int64_t blob_size;       /* likewise, or -1 */
    uint64_t size_limit;
};

struct unpacked {
    char diff_id[DIGEST_TEXT_SIZE];
    uint64_t size;
};

bool unpack_layer(const struct unpack_request *request, struct unpacked *result, cordon_error **error);
/* The part of that which writes the entries. */
bool unpack_entries(struct archive *tar, const struct unpack_request *request, uint64_t *size, cordon_error **error);

struct pack_request {
    enum tar_form form;
    /* For a folder of the user's, read from outside the namespace: turns host ids into ids inside. Else NULL. */
    const struct id_map *host_ids;
    const struct stat *left_out; /* a folder, or NULL */
};

/* Adds all that is below the working directory, but for sockets and devices. */
bool pack_folder(struct archive *tar, const struct pack_request *request, cordon_error **error);
/* A writer of plain tars to fd. digest may be NULL. */
struct tar_output {
    struct archive *tar;
    int fd;
    struct digest *digest;
};

bool tar_output_open(struct tar_output *output, cordon_error **error);
bool tar_output_finish(struct tar_output *output, cordon_error **error);
void tar_output_free(struct tar_output *output);
/* Always false. */
bool tar_fail(struct archive *archive, const char *what, cordon_error **error);

#define auto_tar_output __attribute__((cleanup(tar_output_free)))

static inline void free_archive(struct archive **archive)
{
    archive_free(*archive);
}

#define auto_archive __attribute__((cleanup(free_archive)))
