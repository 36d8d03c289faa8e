#include "proxy/scrub.h"

#include "base/text.h"

#include <ctype.h>

/* One piece of a reply, and a secret of the largest size with every byte escaped. */
#define HELD_LIMIT ((size_t)1 << 20)
/* A shorter piece of base64 would match by chance. */
#define BASE64_SHORTEST 8

#define MISMATCH 0
#define UNDECIDED SIZE_MAX

const char *base64_decode_exact(struct arena *arena, const char *text)
{
    const char *bytes = base64_decode(arena, text);
    return bytes && text_equal(base64_encode(arena, bytes), text) ? bytes : NULL;
}

/* The characters of base64 that depend on text alone, when `shift` other bytes precede it in their group. */
static const char *base64_core(struct arena *arena, const char *text, size_t shift)
{
    const char *shifted = arena_format(arena, "%.*s%s", (int)shift, "  ", text);
    const char *encoded = base64_encode(arena, shifted);
    size_t first = (shift * 8 + 5) / 6;
    size_t end = strlen(shifted) * 8 / 6;
    return arena->failed || end <= first ? "" : arena_copy_bytes(arena, encoded + first, end - first);
}

static const char *url_safe(struct arena *arena, const char *base64)
{
    char *text = arena_alloc(arena, strlen(base64) + 1);
    for (size_t i = 0; text && base64[i]; i++)
        text[i] = (char)(base64[i] == '+' ? '-' : base64[i] == '/' ? '_' : base64[i]);
    return text ? text : "";
}

void patterns_add_secret(struct arena *arena, struct patterns *patterns, const char *value, const char *placeholder)
{
    list_add(arena, patterns, {value, placeholder});
    for (size_t shift = 0; shift < 3; shift++) {
        const char *core = base64_core(arena, value, shift);
        const char *replacement = base64_core(arena, placeholder, shift);
        if (strlen(core) < BASE64_SHORTEST)
            continue;
        list_add(arena, patterns, {core, replacement});
        if (strpbrk(core, "+/"))
            list_add(arena, patterns, {url_safe(arena, core), url_safe(arena, replacement)});
    }
}

/* An escape's length if the input starts with it, whatever the case of its hex digits. */
static size_t match_escape(const char *at, const char *end, const char *escape)
{
    size_t length = 0;
    for (; escape[length]; length++) {
        if (at + length == end)
            return UNDECIDED;
        if (tolower((unsigned char)at[length]) != escape[length])
            return MISMATCH;
    }
    return length;
}

/* Each of these matches the start of *secret in one spelling, and steps past what it matched. */
typedef size_t spelling(const char *at, const char *end, const char **secret);

static size_t spelled_plainly(const char *at, const char *end, const char **secret)
{
    (void)end;
    return *at == *(*secret)++;
}

static size_t spelled_for_url(const char *at, const char *end, const char **secret)
{
    char byte = *(*secret)++;
    if (*at != '%')
        return *at == byte || (*at == '+' && byte == ' ');
    char escape[sizeof "%ff"];
    text_format(escape, sizeof escape, "%%%02x", (unsigned char)byte);
    return match_escape(at, end, escape);
}

static size_t spelled_for_json(const char *at, const char *end, const char **secret)
{
    if (*at != '\\')
        return spelled_plainly(at, end, secret);
    if (at + 1 == end)
        return UNDECIDED;
    if (at[1] != 'u')
        return at[1] == *(*secret)++ ? 2 : MISMATCH;

    /* Servers read a header's bytes as Latin-1 or as UTF-8. */
    char escape[sizeof "\\ud800\\udc00"];
    unsigned point = (unsigned char)**secret;
    text_format(escape, sizeof escape, "\\u%04x", point);
    size_t matched = match_escape(at, end, escape);
    size_t size = text_character_length(*secret, strnlen(*secret, 4));
    if (matched != MISMATCH || size < 2) {
        (*secret)++;
        return matched;
    }
    point &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++)
        point = point << 6 | ((unsigned char)(*secret)[i] & 0x3fU);
    *secret += size;
    if (point > 0xffff)
        text_format(escape, sizeof escape, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10), 0xdc00 + (point & 0x3ff));
    else
        text_format(escape, sizeof escape, "\\u%04x", point);
    return match_escape(at, end, escape);
}

static size_t match_secret_as(spelling *spelled, const char *start, const char *end, const char *secret)
{
    const char *at = start;
    while (*secret) {
        size_t length = at == end ? UNDECIDED : spelled(at, end, &secret);
        if (length == MISMATCH || length == UNDECIDED)
            return length;
        at += length;
    }
    return (size_t)(at - start);
}

static size_t match_longest(const struct patterns *patterns, const char *at, const char *end, bool is_last,
                            const char **replacement)
{
    static spelling *const spellings[] = {spelled_plainly, spelled_for_url, spelled_for_json};
    size_t longest = MISMATCH;
    list_each (pattern, patterns) {
        if (*at != pattern->secret[0] && !strchr("%\\+", *at))
            continue;
        for (size_t i = 0; i < COUNT_OF(spellings); i++) {
            size_t length = match_secret_as(spellings[i], at, end, pattern->secret);
            if (length > longest && (length != UNDECIDED || !is_last)) {
                longest = length;
                *replacement = pattern->replacement;
            }
        }
    }
    return longest;
}

void scrubber_start(struct scrubber *scrubber, const struct patterns *patterns)
{
    *scrubber = (struct scrubber){.patterns = patterns, .held = BUFFER_UP_TO(HELD_LIMIT)};
}

static void learn_patterns(struct scrubber *scrubber)
{
    for (; scrubber->learned < scrubber->patterns->count; scrubber->learned++) {
        char first = scrubber->patterns->items[scrubber->learned].secret[0];
        scrubber->may_start[(unsigned char)first] = true;
        scrubber->may_start['%'] = scrubber->may_start['\\'] = true;
        scrubber->may_start['+'] |= first == ' ';
    }
}

bool scrubber_feed(struct scrubber *scrubber, const char *bytes, size_t length, bool is_last, struct buffer *out)
{
    if (scrubber->patterns->count == 0)
        return buffer_append(out, bytes, length);
    if (!buffer_append(&scrubber->held, bytes, length))
        return false;
    learn_patterns(scrubber);

    const char *start = buffer_text(&scrubber->held);
    const char *end = start + scrubber->held.length;
    const char *copied = start;
    const char *at = start;
    while (at < end) {
        const char *replacement = "";
        size_t matched = scrubber->may_start[(unsigned char)*at]
                             ? match_longest(scrubber->patterns, at, end, is_last, &replacement)
                             : MISMATCH;
        if (matched == UNDECIDED)
            break;
        if (matched == MISMATCH) {
            at++;
            continue;
        }
        buffer_append(out, copied, (size_t)(at - copied));
        buffer_append_text(out, replacement);
        copied = at += matched;
    }
    buffer_append(out, copied, (size_t)(at - copied));
    buffer_consume(&scrubber->held, (size_t)(at - start));
    return !out->failed;
}

void scrubber_free(struct scrubber *scrubber)
{
    buffer_free(&scrubber->held);
}
