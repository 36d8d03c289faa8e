/* What copying into and out of a sandbox share. On the host, both go by descriptors and follow no link. */
#pragma once

#include "backend/link_files.h"
#include "backend/link_tree.h"
#include "sandbox/handle.h"

#define COPY_DEPTH_LIMIT LINK_TREE_DEPTH_LIMIT

struct copy {
    struct link helper;
    struct buffer chunk;
    /* A folder's entries travel in batches, unless an older cordon started the sandbox. */
    bool is_batched;
    struct tree_reader reader;
    struct tree_writer writer;
    cordon_error *skipped; /* names the first thing that was no file, folder or link */
};

bool copy_begin(struct copy *copy, cordon_sandbox *sandbox, cordon_error **error);
/* False if the copy failed, or skipped something. */
bool copy_end(struct copy *copy, cordon_sandbox *sandbox, bool succeeded, cordon_error **error);
void copy_skip(struct copy *copy, const char *path);
/* Splits off the last name, which is "." for a path that ends in "." or "..", or is the root. */
const char *copy_split(struct arena *arena, const char *path, const char **folder);
/* Unlike path_join, it keeps ".." and a relative folder as they are. */
const char *copy_join(struct arena *arena, const char *folder, const char *name);
/* Opens a folder of the host. A command may have planted any link on the way, so only those in / are followed. */
int copy_open_folder(const char *path, cordon_error **error);
