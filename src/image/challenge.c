#include "image/challenge.h"

#include <string.h>

#define SPACE " \t"

/* Reads a quoted string or a bare word, and moves *text past it. */
static const char *read_value(struct arena *arena, const char **text)
{
    const char *next = *text;
    if (*next != '"') {
        *text += strcspn(next, SPACE ",");
        return arena_copy_bytes(arena, next, (size_t)(*text - next));
    }
    const char *end = ++next;
    while (*end && *end != '"')
        end += *end == '\\' && end[1] ? 2 : 1;
    *text = *end ? end + 1 : end;
    char *value = arena_alloc(arena, (size_t)(end - next) + 1);
    for (char *out = value; out && next < end; *out++ = *next++)
        next += *next == '\\' && next[1];
    return value;
}

struct challenge challenge_parse(struct arena *arena, const char *field)
{
    struct challenge bearer = {.scheme = CHALLENGE_BEARER};
    bool is_in_bearer = false;
    bool has_basic = false;
    while (*(field += strspn(field, SPACE ","))) {
        size_t length = strcspn(field, SPACE ",=");
        const char *word = arena_copy_bytes(arena, field, length);
        field += length + strspn(field + length, SPACE);
        if (*field != '=') {
            is_in_bearer = strcasecmp(word, "Bearer") == 0 && !bearer.realm;
            has_basic |= strcasecmp(word, "Basic") == 0;
            continue;
        }
        field += 1 + strspn(field + 1, SPACE);
        const char *value = read_value(arena, &field);
        if (is_in_bearer && strcasecmp(word, "realm") == 0)
            bearer.realm = value;
        else if (is_in_bearer && strcasecmp(word, "service") == 0)
            bearer.service = value;
        else if (is_in_bearer && strcasecmp(word, "scope") == 0)
            bearer.scope = value;
    }
    return bearer.realm ? bearer : (struct challenge){.scheme = has_basic ? CHALLENGE_BASIC : CHALLENGE_UNKNOWN};
}
