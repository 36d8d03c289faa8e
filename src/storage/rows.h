/* Stored tables: each row is decimal numbers, a space after each, then a path of any bytes and a NUL. */
#pragma once

#include "storage/entry.h"

#define ROWS_LIMIT ((size_t)256 << 20)

struct row {
    const char *path;
    struct entry entry;
    int64_t first, second; /* each table gives these a meaning */
};

struct rows LIST_OF(struct row);

/* A table that is not there has no rows. */
bool rows_read(struct arena *arena, int folder, const char *name, struct rows *rows, cordon_error **error);
bool rows_write(int folder, const char *name, const struct rows *rows, cordon_error **error);
void rows_sort(struct rows *rows);
/* Whether any of the sorted rows has a path that starts with prefix. */
bool rows_have_prefix(const struct rows *rows, const char *prefix);
/* In sorted rows; or NULL. */
const struct row *rows_find(const struct rows *rows, const char *path);
