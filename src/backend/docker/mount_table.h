/* The kernel's list of mounts, as in /proc/self/mounts. Pure. */
#pragma once

#include "plan/plan.h"

struct mounted {
    const char *path;
    const char *type;
    const char *options;
    bool writable;
    uint64_t size; /* of a tmpfs; 0 if none is stated */
};

struct mount_table LIST_OF(struct mounted);

struct mount_table mount_table_parse(struct arena *arena, const char *text);
/* The topmost mount at exactly this path, or NULL. */
const struct mounted *mount_table_find(const struct mount_table *table, const char *path);
