/* Reads the archive that a remote sandbox sent, which is untrusted, and finds how it differs from the upload. */
#pragma once

#include "storage/apply.h"
#include "storage/libarchive.h"
#include "storage/upload.h"

/* A file of which the command changed only the time, as make does with a stamp. */
struct touch {
    struct sent_file *sent;
    struct timespec time;
};

struct download {
    struct arena *arena;
    struct upload_part *part;
    const struct log *log;
    struct libarchive tar;
    struct archive *archive;
    char *chunk;
    struct strings writable; /* paths; "" is the whole part */
    struct strings protected;
    struct application application;
    struct touches LIST_OF(struct touch) touches;
    struct manifest next; /* the changed entries, from which the next manifest is made */
    cordon_error **error;
};

/* Unpacks the changed files into application.files, and fills application.changes, touches and next. */
bool download_find_changes(struct download *download, const struct upload *upload, int fd);
