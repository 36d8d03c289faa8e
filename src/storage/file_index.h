/*
 * The names that the workspace held when a run began. A file that the user deletes leaves no change time, so only this
 * index tells it from a file that the command made. A thread builds it, and a start never waits for that.
 */
#pragma once

#include <stdint.h>

struct file_index;

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_ABSENT,
    PRESENCE_PRESENT,
};

/* NULL if the thread cannot start; the other functions accept NULL. workspace must stay open. */
struct file_index *file_index_start(int workspace, int64_t since);
/* Stops indexing, even if the index is incomplete. */
void file_index_stop(struct file_index *file_index);
/* After file_index_stop. */
enum presence file_index_lookup(struct file_index *file_index, const char *path);
void file_index_free(struct file_index *file_index);
