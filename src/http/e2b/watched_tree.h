/* Turns inotify's events for a folder, and perhaps all beneath it, into the filesystem service's. For a job. */
#pragma once

#include "http/e2b/file_entry.h"

#include <limits.h>

struct watched_folder;

/* The first four members are set, and the rest zeroed. */
struct watched_tree {
    struct link *helper;
    const char *root;
    bool is_recursive, has_entries;

    struct watched_folder *folders; /* in the order of their watches */
    size_t count, scanned;          /* those from scanned on have yet to be listed */
    uint32_t draft_cookie;          /* of the last rename that put a written file in place */
    char replacement[NAME_MAX + 1]; /* the last draft that took its mode from an older file */
    bool draft_replaces;
};

bool watched_tree_open(struct watched_tree *tree, cordon_error **error);
/* Adds some events to the array. *has_more says that it should be called again at once. */
bool watched_tree_step(struct watched_tree *tree, json_object *events, bool *has_more, cordon_error **error);
void watched_tree_free(struct watched_tree *tree);
