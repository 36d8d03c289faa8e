#include "base/arena.h"

#include "base/text.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

#define BLOCK_SIZE ((size_t)16 << 10)

struct arena_block {
    struct arena_block *older;
    size_t size, used;
    alignas(max_align_t) char bytes[];
};

static struct arena_block *add_block(struct arena *arena, size_t needed)
{
    size_t size = needed > BLOCK_SIZE ? needed : BLOCK_SIZE;
    struct arena_block *block = arena->total + size > ARENA_LIMIT ? NULL : malloc(sizeof *block + size);
    if (!block)
        return NULL;
    *block = (struct arena_block){.older = arena->newest, .size = size};
    arena->newest = block;
    arena->total += size;
    return block;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    struct arena_block *block = size > ARENA_LIMIT ? NULL : arena->newest;
    size_t rounded = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (size <= ARENA_LIMIT && (!block || block->size - block->used < rounded))
        block = add_block(arena, rounded);
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    void *memory = block->bytes + block->used;
    block->used += rounded;
    return memset(memory, 0, size);
}

const char *arena_copy_bytes(struct arena *arena, const char *bytes, size_t length)
{
    char *copy = arena_alloc(arena, length + 1);
    if (!copy)
        return "";
    return length ? memcpy(copy, bytes, length) : copy;
}

const char *arena_copy(struct arena *arena, const char *text)
{
    return arena_copy_bytes(arena, text, strlen(text));
}

const char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *text = arena_alloc(arena, length < 0 ? SIZE_MAX : (size_t)length + 1);
    if (!text)
        return "";
    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

const char *shell_quote(struct arena *arena, const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+@:,";
    if (text[0] && !text[strspn(text, plain)])
        return text;
    char *word = arena_alloc(arena, 4 * strlen(text) + sizeof "''");
    if (!word)
        return "";
    char *end = stpcpy(word, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

bool arena_check(const struct arena *arena, cordon_error **error)
{
    return !arena->failed || fail_no_memory(error);
}

void arena_free(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
    *arena = (struct arena){0};
}

bool list_reserve(struct arena *arena, void *items_pointer, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return true;
    size_t larger = count ? count * 2 : 8;
    void *moved = arena_alloc(arena, (larger + 1) * item_size);
    if (!moved)
        return false;

    void *items;
    memcpy(&items, items_pointer, sizeof items);
    if (count)
        memcpy(moved, items, count * item_size);
    memcpy(items_pointer, &moved, sizeof moved);
    *capacity = larger;
    return true;
}

void strings_add(struct arena *arena, struct strings *list, const char *text)
{
    list_add(arena, list, arena_copy(arena, text));
}

void strings_add_once(struct arena *arena, struct strings *list, const char *text)
{
    if (!strings_contain(list, text))
        strings_add(arena, list, text);
}

bool strings_contain(const struct strings *list, const char *text)
{
    list_each (item, list)
        if (text_equal(*item, text))
            return true;
    return false;
}

void strings_split(struct arena *arena, struct strings *list, const char *text, const char *separators)
{
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        list_add(arena, list, arena_copy_bytes(arena, text, length));
        text += length;
    }
}

static const char **find_variable(const struct strings *list, const char *name, size_t length)
{
    list_each (item, list)
        if (strncmp(*item, name, length) == 0 && (*item)[length] == '=')
            return item;
    return NULL;
}

const char *variables_get(const struct strings *list, const char *name)
{
    const char **found = find_variable(list, name, strlen(name));
    return found ? *found + strlen(name) + 1 : NULL;
}

static void put_variable(struct arena *arena, struct strings *list, const char *assignment)
{
    const char **found = find_variable(list, assignment, strcspn(assignment, "="));
    if (found)
        *found = assignment;
    else
        list_add(arena, list, assignment);
}

void variables_set(struct arena *arena, struct strings *list, const char *name, const char *value)
{
    put_variable(arena, list, arena_format(arena, "%s=%s", name, value));
}

void variables_assign(struct arena *arena, struct strings *list, const char *assignment)
{
    put_variable(arena, list, arena_copy(arena, assignment));
}
