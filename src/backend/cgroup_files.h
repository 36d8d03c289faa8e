/* What a cgroup's files say, in version 1 or 2. Pure: every file comes through the callback, and is untrusted. */
#pragma once

#include "backend/backend.h"

struct cgroup_files {
    /*
     * Appends a file, or returns false. The path is as seen from a cgroup namespace's /sys/fs/cgroup:
     * "memory.max" in version 2, "memory/memory.limit_in_bytes" in version 1.
     */
    bool (*read)(void *context, const char *path, struct buffer *content);
    void *context;
    unsigned version;
};

/* 2 if the unified hierarchy's files are there, else 1. */
unsigned cgroup_version(const struct cgroup_files *files);
/*
 * Fails, naming the limit, unless memory, swap, CPUs, shares and pids are at least as tight as wanted.
 * A kernel that does not account for swap passes only if the machine has none.
 */
bool cgroup_confirm(const struct cgroup_files *files, const struct limits *wanted, bool machine_has_swap,
                    cordon_error **error);
/* Sets the fields that can be read, and leaves the rest. False if none could be. It always reads the same files. */
bool cgroup_measure(const struct cgroup_files *files, struct usage *usage);
