/* Files inside a sandbox, reached through an exec helper, which has one open at a time. Paths are absolute. */
#pragma once

#include "backend/link.h"

/* An error about the file has its errno and names no path. ERROR_PROTOCOL means that the exec helper is lost. */

/* mode is for a new file, less the caller's umask. size may be NULL. */
bool link_file_open(struct link *helper, const char *path, enum open_purpose purpose, mode_t mode, uint64_t *size,
                    cordon_error **error);
/* Replaces chunk with the next bytes, or names that each end in NUL. An empty one is the end, and closes the file. */
bool link_file_get(struct link *helper, struct buffer *chunk, cordon_error **error);
bool link_file_put(struct link *helper, const char *bytes, size_t length, cordon_error **error);
/* Closes a file that was written. */
bool link_file_finish(struct link *helper, cordon_error **error);
/* Makes a link to target, or a folder if target is "". */
bool link_file_make(struct link *helper, const char *path, const char *target, mode_t mode, cordon_error **error);
/* If path is a link, target receives its text. */
bool link_file_inspect(struct link *helper, const char *path, bool follows, mode_t *mode, struct buffer *target,
                       cordon_error **error);
