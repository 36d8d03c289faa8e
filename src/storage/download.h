/* Applies on this machine what a remote sandbox has changed in its copies of the files. */
#pragma once

#include "storage/upload.h"

/*
 * Writes a tar archive of one part to fd, and fails beyond limit bytes. Its names start with the part's number.
 * A failure has CAUSE_NOT_SAVED unless the files are known to be gone.
 */
typedef bool archive_fetcher(void *context, size_t part, int fd, uint64_t limit, cordon_error **error);

/*
 * Downloads each writable part, or only the one mounted at target if that is not NULL. A part is applied whole or not
 * at all. If it is not, the hint says where its files were saved, or else the error has CAUSE_NOT_SAVED. Such an error
 * goes before any other, and the others are logged. A later call applies what has changed since a part was last
 * applied.
 */
bool download_changes(struct upload *upload, const char *target, archive_fetcher *fetch, void *context,
                      cordon_error **error);
