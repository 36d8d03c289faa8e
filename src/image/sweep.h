/* Removing from the store what nothing names or holds. */
#pragma once

#include "image/layout.h"

/* Removes a folder of the store's, by its absolute path, whichever of the caller's ids own its files. */
bool image_remove_tree(const char *path, cordon_error **error);
/* Adds to *removed the layers, upper folders and unfinished work that went. */
bool image_sweep(const struct image_store *store, size_t *removed, cordon_error **error);
/* The entries of one of the store's folders, sorted, without those that start with a dot. */
bool image_store_list(const struct image_store *store, const char *folder, struct strings *names, cordon_error **error);
