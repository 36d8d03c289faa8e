#include "proxy/swap.h"

#include "base/text.h"
#include "proxy/bounds.h"

#include <ctype.h>
#include <strings.h>

static const char *keep(struct arena *arena, const struct buffer *text)
{
    arena->failed |= text->failed;
    return arena_copy(arena, buffer_text(text));
}

const char *swap_text(struct arena *arena, const char *text, const char *placeholder, const char *value)
{
    if (!strstr(text, placeholder))
        return text;
    auto_buffer struct buffer swapped = BUFFER_UP_TO(HEADER_LIMIT);
    for (const char *found; (found = strstr(text, placeholder)); text = found + strlen(placeholder)) {
        buffer_append(&swapped, text, (size_t)(found - text));
        buffer_append_text(&swapped, value);
    }
    buffer_append_text(&swapped, text);
    return keep(arena, &swapped);
}

const char *percent_encode(struct arena *arena, const char *text, const char *kept)
{
    auto_buffer struct buffer encoded = BUFFER_UP_TO(3 * HEADER_LIMIT);
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text) || strchr(kept, *text))
            buffer_append(&encoded, text, 1);
        else
            buffer_format(&encoded, "%%%02X", (unsigned char)*text);
    }
    return keep(arena, &encoded);
}

unsigned swap_find_in_target(const char *target, const char *placeholder)
{
    const char *query = target + strcspn(target, "?");
    const char *first = strstr(target, placeholder);
    return (first && first < query ? SWAP_PATH : 0U) | (strstr(query, placeholder) ? SWAP_QUERY : 0U);
}

const char *swap_in_target(struct arena *arena, const char *target, const struct credential *credential)
{
    unsigned places = credential->secret->swap & swap_find_in_target(target, credential->placeholder);
    if (!places)
        return target;
    const char *query = target + strcspn(target, "?");
    const char *path = arena_copy_bytes(arena, target, (size_t)(query - target));
    /* Servers route before they decode, and the secret of a webhook may span several segments. */
    if (places & SWAP_PATH)
        path = swap_text(arena, path, credential->placeholder, percent_encode(arena, credential->value, "/:@"));
    if (places & SWAP_QUERY)
        query = swap_text(arena, query, credential->placeholder, percent_encode(arena, credential->value, ""));
    return arena_format(arena, "%s%s", path, query);
}

/* A value holds no control character, so only these few need an escape. */
static const char *const json_escapes[][2] = {{"\\", "\\\\"}, {"\"", "\\\""}};
static const char *const xml_escapes[][2] = {
    {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&apos;"},
};

static const char *escape(struct arena *arena, const char *value, const char *const (*escapes)[2], size_t count)
{
    for (size_t i = 0; i < count; i++)
        value = swap_text(arena, value, escapes[i][0], escapes[i][1]);
    return value;
}

const char *swap_spell_for_body(struct arena *arena, const struct headers *headers, const char *value)
{
    const char *header = headers_get(headers, "Content-Type");
    const char *type = header ? arena_copy_bytes(arena, header, strcspn(header, "; \t")) : "";
    if (strcasecmp(type, "application/x-www-form-urlencoded") == 0)
        return percent_encode(arena, value, "");
    if (strcasestr(type, "json"))
        return escape(arena, value, json_escapes, COUNT_OF(json_escapes));
    if (strcasestr(type, "/xml") || strcasestr(type, "+xml"))
        return escape(arena, value, xml_escapes, COUNT_OF(xml_escapes));
    return value;
}
