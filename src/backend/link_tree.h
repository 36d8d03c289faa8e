/*
 * Folders that pass through an exec helper in batches. The helper works on one batch while this side works on another.
 * Errors are as in link_files.h. A helper that still has a batch must be closed, not used again.
 */
#pragma once

#include "backend/link.h"

struct tree_reader {
    struct link *helper;
    struct frame batch;
};

/* MESSAGE_TREE_READ gives the order of records. The bytes end in a NUL, and last until the next record is read. */
struct tree_record {
    uint64_t number;
    const char *bytes;
    size_t length;
};

bool tree_reader_open(struct tree_reader *reader, struct link *helper, const char *path, cordon_error **error);
bool tree_reader_next(struct tree_reader *reader, struct tree_record *record, cordon_error **error);
void tree_reader_free(struct tree_reader *reader);

struct tree_batch {
    struct frame frame;
    size_t count;
};

/* Zero it, and set helper. */
struct tree_writer {
    struct link *helper;
    struct tree_batch next, sent;
    const char *failed_path; /* set by a call that fails; it lasts as long as the writer */
};

/* Queues a folder, a link to bytes, or a file of at most LINK_FILE_LIMIT bytes. A failure is an earlier entry's. */
bool tree_writer_add(struct tree_writer *writer, const char *path, mode_t mode, const char *bytes, size_t length,
                     cordon_error **error);
/* Waits until all that was queued is written. The helper is then free for other requests. */
bool tree_writer_flush(struct tree_writer *writer, cordon_error **error);
void tree_writer_free(struct tree_writer *writer);
