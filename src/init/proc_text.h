/* Reads the small text files of /proc. */
#pragma once

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>

/* A status file lists the user's groups before its figures. */
#define PROC_TEXT_SIZE (16 << 10)

static inline bool proc_read(int proc, const char *folder, const char *name, char text[PROC_TEXT_SIZE])
{
    char path[96];
    auto_close int fd =
        text_format(path, sizeof path, "%s/%s", folder, name) ? openat(proc, path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t length = fd < 0 ? -1 : read(fd, text, PROC_TEXT_SIZE - 1);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static inline uint64_t proc_number(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

/* For a figure that the file gives in kB. */
static inline uint64_t proc_bytes(const char *text, const char *label)
{
    return proc_number(text, label) << 10;
}
