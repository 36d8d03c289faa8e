/*
 * As much of tar as cordon itself writes, since libarchive would not fit a ConfigMap. Only the caller's own
 * archives are read here. What a command has made is parsed outside, by libarchive.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define TAR_BLOCK 512

struct tar_entry {
    char path[PATH_MAX], link[PATH_MAX];
    mode_t mode;
    uid_t uid;
    gid_t gid;
    uint64_t size;
    struct timespec modified;
};

/* These use stdin and stdout, and set errno when they fail. */

/* At the end of the archive, the mode is 0. */
bool tar_read_header(struct tar_entry *entry);
bool tar_read_content(int fd, uint64_t size);
bool tar_write_header(const struct tar_entry *entry);
/* ESTALE if the file has become shorter. */
bool tar_write_content(int fd, uint64_t size);
bool tar_write_end(void);
uint64_t tar_bytes_written(void);
