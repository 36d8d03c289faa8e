/* Entries of a folder tree, reached by relative paths through no link. These set errno when they fail. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#include <stdint.h>
#include <sys/stat.h>

/* The mode bits that are copied: never setuid or setgid. */
#define ENTRY_PERMISSIONS 01777U

/* Enough to tell later whether an entry is as it was. All zero when nothing is there. Times are nanoseconds. */
struct entry {
    mode_t mode; /* the type, and ENTRY_PERMISSIONS */
    uint64_t size, inode;
    int64_t modified, changed;
};

struct entry entry_of(const struct stat *status);
/* A path that leads through a file or a link has no entry. */
bool entry_read(int root, const char *path, struct entry *entry);
/* Folders are compared by mode alone, since their times follow what they hold. */
bool entry_equal(const struct entry *a, const struct entry *b);
/* "" is root itself. */
int entry_open(int root, const char *path, int flags);
/* Opens the folder that holds path, and points *name at the last part. */
int entry_open_parent(int root, const char *path, const char **name);
/* Appends the bytes of a file, or the text of a link. */
bool entry_content(int root, const char *path, mode_t mode, struct buffer *content);
/* Copies a file or link to a name that must not exist yet, with mode and the same modification time. */
bool entry_copy(int root, const char *path, mode_t mode, int folder, const char *name);
/* The same for a file of one's own that even its owner cannot read, as a command may leave one. */
bool entry_copy_even_unreadable(int root, const char *path, mode_t mode, int folder, const char *name);
/* Appends to a file. Runs of zeros become holes, so that a sparse file cannot fill the disk. */
bool entry_write_sparse(int fd, const char *bytes, size_t length);
/* False as well if either cannot be read. */
bool entry_same_content(int root, int other_root, const char *path, mode_t mode);
/* Adds the names in a folder, unsorted. */
bool entry_list(struct arena *arena, int root, const char *path, struct strings *names);
const char *entry_path(struct arena *arena, const char *folder, const char *name);
/* Whether the relative path is folder, or lies in it. */
bool entry_within(const char *path, const char *folder);
