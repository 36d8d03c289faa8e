/*
 * Copies of this machine's files for a sandbox that cannot bind them. Each bind is one part of the upload, unless the
 * bind around it shows the same files. In the archive, each part is a folder that is named by its number.
 */
#pragma once

#include "base/hash.h"
#include "base/log.h"
#include "plan/plan.h"
#include "storage/entry.h"

struct sent_file {
    const char *path;
    struct entry entry;
    uint64_t digest;       /* a command that forges a collision hides only its own change */
    uint64_t index_digest; /* of a git index, else 0 */
    bool is_in_archive;    /* of the download that is under way */
};

struct upload_part {
    const struct mount *mount;
    const char *folder; /* on this machine: the mount's source, or the folder that holds it */
    const char *only;   /* the name of a single file in it, or NULL */
    struct manifest LIST_OF(struct sent_file) manifest; /* what both sides last had in common, sorted by path */
    struct arena manifest_arena;                        /* holds the manifest once a download has updated it */
    struct strings withheld; /* paths that were left out or sent empty, and so are never downloaded */
};

/* The caller fills all but parts. Only upload_pack and upload_locate use the arena. */
struct upload {
    struct arena *arena;
    const struct plan *plan;
    const struct mounts *mounts;
    const struct log *log;
    const char *id;           /* names the folders in which changes are saved */
    const char *spool_folder; /* private; it holds archives on their way */
    int cancel_fd;
    bool caller_is_root_inside;
    bool is_cut_short; /* set before a download, if the user is told that the sandbox was lost */
    struct upload_parts LIST_OF(struct upload_part) parts;
};

/* Finds the parts, and returns a file with their tar archive; or -1. */
int upload_pack(struct upload *upload, cordon_error **error);
/* The path of a bind's source in the archive. */
const char *upload_locate(const struct upload *upload, const struct mount *bind);
/* An empty file with no name, in the spool folder; or -1. */
int upload_open_spool(const struct upload *upload, cordon_error **error);
void upload_free(struct upload *upload);

void manifest_sort(struct manifest *manifest);
struct sent_file *manifest_find(const struct manifest *manifest, const char *path);
