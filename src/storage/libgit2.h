/* The few calls of libgit2 that compare two buffers. None opens a repository, so no git config is ever read. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define OBJECT_ID_SIZE 41

struct comparison {
    size_t added, removed; /* lines */
    bool is_binary;
    char old_id[OBJECT_ID_SIZE], new_id[OBJECT_ID_SIZE];
};

/* Appends the hunks, or a binary patch, with no heading. body may be NULL. */
bool libgit2_compare(const struct buffer *old, const struct buffer *new, struct comparison *comparison,
                     struct buffer *body, cordon_error **error);
