#include "storage/rows.h"

#include "base/file.h"

#include <inttypes.h>
#include <string.h>

bool rows_read(struct arena *arena, int folder, const char *name, struct rows *rows, cordon_error **error)
{
    auto_buffer struct buffer table = BUFFER_UP_TO(ROWS_LIMIT);
    if (!file_read(folder, name, &table))
        return errno == ENOENT || fail_errno(error, "cannot read the stage's file '%s'", name);
    const char *end = buffer_text(&table) + table.length;
    for (const char *at = buffer_text(&table); at < end; at += strlen(at) + 1) {
        int64_t numbers[7];
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            char *after;
            numbers[i] = strtoll(at, &after, 10);
            if (after == at || *after != ' ' || after + strlen(after) == end)
                return fail(error, ERROR_INVALID, "the stage's file '%s' is damaged", name);
            at = after + 1;
        }
        struct entry entry = {(mode_t)numbers[0], (uint64_t)numbers[1], (uint64_t)numbers[2], numbers[3], numbers[4]};
        list_add(arena, rows, (struct row){arena_copy(arena, at), entry, numbers[5], numbers[6]});
    }
    return arena_check(arena, error);
}

bool rows_write(int folder, const char *name, const struct rows *rows, cordon_error **error)
{
    auto_buffer struct buffer table = BUFFER_UP_TO(ROWS_LIMIT);
    list_each (row, rows) {
        const struct entry *entry = &row->entry;
        buffer_format(&table, "%u %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " ",
                      entry->mode, (int64_t)entry->size, (int64_t)entry->inode, entry->modified, entry->changed,
                      row->first, row->second);
        buffer_append(&table, row->path, strlen(row->path) + 1);
    }
    if (table.failed)
        return fail_no_memory(error);
    return file_replace(folder, name, buffer_text(&table), table.length, 0600) ||
           fail_errno(error, "cannot write the stage's file '%s'", name);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct row *)a)->path, ((const struct row *)b)->path);
}

void rows_sort(struct rows *rows)
{
    if (rows->count)
        qsort(rows->items, rows->count, sizeof *rows->items, by_path);
}

const struct row *rows_find(const struct rows *rows, const char *path)
{
    struct row key = {.path = path};
    return rows->count ? bsearch(&key, rows->items, rows->count, sizeof key, by_path) : NULL;
}

static int by_prefix(const void *prefix, const void *row)
{
    return strncmp(prefix, ((const struct row *)row)->path, strlen(prefix));
}

bool rows_have_prefix(const struct rows *rows, const char *prefix)
{
    return rows->count && bsearch(prefix, rows->items, rows->count, sizeof *rows->items, by_prefix);
}
