/* Tells a git index that was only refreshed, as by `git status`, from one whose entries have changed. */
#pragma once

#include "storage/entry.h"

#define GIT_INDEX ".git/index"

/*
 * A digest of the paths, modes, objects and flags; a command that forges a collision hides only its own change.
 * 0 if the file is no index, is split, or is not the expected one. expected may be NULL.
 */
uint64_t git_index_digest(int root, const char *path, const struct entry *expected);
/* Whether both files list the same paths, modes, objects and flags. False if either cannot be read or is split. */
bool git_index_equal(int root, const char *path, int other_root, const char *other_path);
