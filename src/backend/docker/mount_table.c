#include "backend/docker/mount_table.h"

#include "base/text.h"

/* The kernel writes white space and backslashes as a backslash and three octal digits. */
static const char *unescape(struct arena *arena, const char *text)
{
    char *plain = arena_alloc(arena, strlen(text) + 1);
    if (!plain)
        return "";
    for (char *out = plain; *text; out++) {
        if (text[0] == '\\' && strspn(text + 1, "01234567") >= 3) {
            *out = (char)((text[1] - '0') << 6 | (text[2] - '0') << 3 | (text[3] - '0'));
            text += 4;
        } else {
            *out = *text++;
        }
    }
    return plain;
}

struct mount_table mount_table_parse(struct arena *arena, const char *text)
{
    struct mount_table table = {0};
    struct strings lines = {0};
    strings_split(arena, &lines, text, "\n");
    list_each (line, &lines) {
        /* The first field, the source, may be empty. */
        struct strings fields = {0};
        strings_split(arena, &fields, *line + strcspn(*line, " "), " ");
        if (fields.count < 3)
            continue;
        const char *size = strstr(fields.items[2], ",size=");
        list_add(arena, &table,
                 (struct mounted){.path = unescape(arena, fields.items[0]),
                                  .type = fields.items[1],
                                  .options = unescape(arena, fields.items[2]),
                                  .writable = !text_after(fields.items[2], "ro"),
                                  .size = size ? strtoull(size + strlen(",size="), NULL, 10) << 10 : 0});
    }
    return table;
}

const struct mounted *mount_table_find(const struct mount_table *table, const char *path)
{
    for (size_t i = table->count; i-- > 0;)
        if (text_equal(table->items[i].path, path))
            return &table->items[i];
    return NULL;
}
