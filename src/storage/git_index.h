/* Tells a git index that was only refreshed, as by `git status`, from one whose entries have changed. */
#pragma once

#include "facts/git_index.h"
#include "storage/entry.h"

/* git_index_hash of the file, or 0 if it is not the expected one. expected may be NULL. */
uint64_t git_index_digest(int root, const char *path, const struct entry *expected);
