/* The few calls of libgit2 that compare buffers and match patterns. None opens a repository or reads a git config. */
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

/* Patterns as in one .gitignore at the top of a checkout. */
struct ignore_list;

struct ignore_list *libgit2_ignore_new(cordon_error **error);
bool libgit2_ignore_add(struct ignore_list *list, const char *lines, cordon_error **error);
/* By the path itself, and not by the folders above it. A folder's ends in a slash. False if libgit2 fails. */
bool libgit2_ignore_matches(struct ignore_list *list, const char *path);
void libgit2_ignore_free(struct ignore_list *list);
