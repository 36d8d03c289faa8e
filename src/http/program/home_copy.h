/* Copying the home of a sandbox that has no image. */
#pragma once

#include "base/error.h"

/*
 * Copies files, folders and links into the empty folder to, with their modes and times, and follows no link. It adds
 * their sizes to *size, and once that passes limit it stops, with no error set.
 */
bool home_copy(const char *from, const char *to, uint64_t limit, uint64_t *size, cordon_error **error);
