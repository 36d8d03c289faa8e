/*
 * Which names the workspace held when a run began. A file that the user deletes leaves no change time behind, so
 * only this tells it from one that the command made. It is taken in the background: a start never waits for it.
 */
#pragma once

#include <stdint.h>

struct file_index;

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_ABSENT,
    PRESENCE_PRESENT,
};

/* NULL if it cannot start, which the rest accept. workspace must stay open. */
struct file_index *file_index_start(int workspace, int64_t since);
/* Stops the count where it is. */
void file_index_stop(struct file_index *file_index);
/* After file_index_stop. */
enum presence file_index_lookup(struct file_index *file_index, const char *path);
void file_index_free(struct file_index *file_index);
