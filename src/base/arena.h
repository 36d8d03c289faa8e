/*
 * Memory that is released all at once, for plain data such as a policy or a plan.
 *
 * Failure is sticky: text comes back as "" and an addition to a list is dropped. So whoever builds something in an
 * arena checks nothing on the way, but must call arena_check before anything acts on the result.
 */
#pragma once

#include "base/error.h"

#define ARENA_LIMIT ((size_t)256 << 20)

struct arena {
    struct arena_block *newest;
    size_t total;
    bool failed;
};

/* Zeroed memory, or NULL. */
void *arena_alloc(struct arena *arena, size_t size);
const char *arena_copy(struct arena *arena, const char *text);
/* Adds a NUL. */
const char *arena_copy_bytes(struct arena *arena, const char *bytes, size_t length);
const char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
/* The text as one word for a shell, quoted only if it must be. */
const char *shell_quote(struct arena *arena, const char *text);
bool arena_check(const struct arena *arena, cordon_error **error);
void arena_free(struct arena *arena);

#define auto_arena __attribute__((cleanup(arena_free)))

/* A growing array in an arena. A zeroed item follows the last, once there is any. */
#define LIST_OF(type)                                                                                                  \
    {                                                                                                                  \
        __typeof__(type) *items;                                                                                       \
        size_t count, capacity;                                                                                        \
    }

bool list_reserve(struct arena *arena, void *items_pointer, size_t count, size_t *capacity, size_t item_size);

#define list_add(arena, list, ...)                                                                                     \
    do {                                                                                                               \
        __typeof__(*(list)->items) added_ = __VA_ARGS__;                                                               \
        if (list_reserve(arena, &(list)->items, (list)->count, &(list)->capacity, sizeof(__typeof__(added_))))         \
            (list)->items[(list)->count++] = added_;                                                                   \
    } while (0)

/* item points at each in turn. The list must not grow meanwhile. */
#define list_each(item, list)                                                                                          \
    for (__auto_type item = (list)->items; (item) && (item) < (list)->items + (list)->count; (item)++)

struct strings LIST_OF(const char *);

/* These copy the text. */
void strings_add(struct arena *arena, struct strings *list, const char *text);
void strings_add_once(struct arena *arena, struct strings *list, const char *text);
bool strings_contain(const struct strings *list, const char *text);
/* Adds the parts of text that are not empty. */
void strings_split(struct arena *arena, struct strings *list, const char *text, const char *separators);

/* For lists of "NAME=VALUE". */
const char *variables_get(const struct strings *list, const char *name);
void variables_set(struct arena *arena, struct strings *list, const char *name, const char *value);
void variables_assign(struct arena *arena, struct strings *list, const char *assignment);
