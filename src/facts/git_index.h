/*
 * Reads git's index, as gitformat-index(5) describes it: versions 2 to 4, either hash function, whole or split.
 * The files are untrusted. Memory use does not depend on their size.
 */
#pragma once

#include "base/arena.h"

#include <stdint.h>

#define GIT_INDEX ".git/index"
#define GIT_ENTRY_LIMIT 65536

/* Any of the descriptors may be -1. */
struct git_index {
    int file;
    int folders[2]; /* where to look for the shared part of a split index */
};

struct git_entry {
    const char *path;
    const char *root;        /* the one that it lies in */
    const char *id;          /* in hex */
    uint32_t modified, size; /* of the file, when git last saw it hold this content */
    bool is_unmerged;
    bool has_no_file; /* a submodule, or outside a sparse checkout */
};

struct git_entries LIST_OF(struct git_entry);

/* The first GIT_ENTRY_LIMIT paths that lie in the roots, which are relative. */
struct git_entries git_index_entries(struct arena *arena, const struct git_index *index, const struct strings *roots);
/* Calls back with every path. False if the index is unreadable. */
bool git_index_each(const struct git_index *index, void (*visit)(void *context, const char *path), void *context);
/* The roots in which the index lists anything. */
struct strings git_index_used_roots(struct arena *arena, const struct git_index *index, const struct strings *roots);
/*
 * A digest of the paths, modes, objects and flags, or 0 if the index is unreadable. A command that forges a collision
 * hides only its own change.
 */
uint64_t git_index_hash(const struct git_index *index);
/* Whether both list the same paths, modes, objects and flags, as after `git status`. False if either is unreadable. */
bool git_index_equal(const struct git_index *one, const struct git_index *other);
/* Whether the index holds the inode and change time of a file directly in this folder. No command can forge those. */
bool git_index_describes(const struct git_index *index, int checkout);
