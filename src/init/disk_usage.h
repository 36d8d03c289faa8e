/* What the sandbox's files take on disk, as PID 1 can see it from inside. */
#pragma once

#include "init/process_stats.h"

#include <time.h>

/* What an inode and its name are counted as, so that empty files are not free. */
#define DISK_INODE_COST 512

struct disk_usage {
    uint64_t bytes;
    bool is_partial; /* a folder that has changed could not be read */
};

/*
 * Adds up the files beneath path that lie on its file system, and stops early once there is more than enough.
 * With only_changed, it counts those that were made or changed since that time. On an overlay, these are the files
 * of the upper folder.
 */
struct disk_usage disk_usage_of_tree(const char *path, struct timespec since, bool only_changed, uint64_t enough);
/* The files that have no name left, and that the commands hold open. */
uint64_t disk_usage_of_deleted(const struct process_stats *stats, struct timespec since);
