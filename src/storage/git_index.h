/* Tells a git index that was only refreshed, as by `git status`, from one whose entries have changed. */
#pragma once

#include <stdbool.h>

#define GIT_INDEX ".git/index"

/* Whether both files list the same paths, modes, objects and flags. False if either cannot be read or is split. */
bool git_index_equal(int root, const char *path, int other_root, const char *other_path);
