/* Whole files and folders. folder is a descriptor or AT_FDCWD. These set errno when they return false. */
#pragma once

#include "base/buffer.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/types.h>

#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Appends what fd holds, up to its end. EFBIG past the buffer's limit. */
bool file_read_fd(int fd, struct buffer *content);
/* Appends a regular file. Anything else gives EINVAL or EISDIR, so that a planted FIFO cannot stall the caller. */
bool file_read(int folder, const char *path, struct buffer *content);
/* Makes a file that must not exist yet, with exactly this mode. */
bool file_create(int folder, const char *path, const void *bytes, size_t length, mode_t mode);
/* Readers see the old content or the new, even after a crash. */
bool file_replace(int folder, const char *path, const void *bytes, size_t length, mode_t mode);
/* Writes to a file that exists, such as one of the kernel's. */
bool file_write_text(int folder, const char *path, const char *text);
/* Opens a folder for listing, unless the last part of path is a link. NULL and errno otherwise. */
DIR *folder_open(int folder, const char *path);
/* The same for a descriptor, which it takes over even when it fails. fd may be the -1 of a failed open. */
DIR *folder_from_fd(int fd);
/* readdir without "." and "..". At NULL, errno is 0 unless reading failed. */
const struct dirent *folder_next(DIR *dir);
/* Like mkdir -p. */
bool folder_make(int folder, const char *path, mode_t mode);
/* Like rm -rf: follows no link, and succeeds if nothing is there. Any depth and any modes will do. */
bool tree_remove(int folder, const char *path);
