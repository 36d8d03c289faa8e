/* The few calls of libgit2 that compare two buffers. None opens a repository, so no git config is ever read. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define LIBGIT2_HASH_SIZE 64

struct comparison {
    size_t added, removed; /* lines */
    bool is_binary;
};

/* The SHA-1 of a blob with this content. */
bool libgit2_hash(const struct buffer *content, unsigned char hash[LIBGIT2_HASH_SIZE], cordon_error **error);
/* Appends the hunks, or a binary patch, with no heading. body may be NULL. */
bool libgit2_compare(const struct buffer *old, const struct buffer *new, struct comparison *comparison,
                     struct buffer *body, cordon_error **error);
