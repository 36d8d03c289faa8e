#include "proxy/scrub.h"

#include "base/text.h"

#include <stdlib.h>

/* One piece of a reply, and a secret of the largest size with every byte escaped. */
#define HELD_LIMIT ((size_t)1 << 20)
/* A shorter piece of base64 would match by chance. */
#define BASE64_SHORTEST 8
/* Headers and short replies are done sooner than a prefilter is built. */
#define PREFILTER_SHORTEST 256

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

void scrubber_start(struct scrubber *scrubber, const struct patterns *patterns)
{
    *scrubber = (struct scrubber){.patterns = patterns, .held = BUFFER_UP_TO(HELD_LIMIT)};
}

static void forget_patterns(struct scrubber *scrubber)
{
    free(take(scrubber->index));
    free(take(scrubber->prefilter));
}

static bool learn_patterns(struct scrubber *scrubber)
{
    if (scrubber->learned != scrubber->patterns->count)
        forget_patterns(scrubber);
    scrubber->learned = scrubber->patterns->count;
    if (!scrubber->index)
        scrubber->index = pattern_index_new(scrubber->patterns);
    /* Without a prefilter, the scrubber is only slower. */
    if (!scrubber->prefilter && scrubber->held.length >= PREFILTER_SHORTEST)
        scrubber->prefilter = prefilter_new(scrubber->patterns);
    return scrubber->index != NULL;
}

static struct match next_match(const struct scrubber *scrubber, const char *at, const char *end, bool is_last)
{
    struct match match = {.at = at};
    while (match.length == MISMATCH && match.at < end) {
        const char *stop = end;
        at = scrubber->prefilter ? prefilter_skip(scrubber->prefilter, match.at, end, &stop) : match.at;
        match = pattern_index_find(scrubber->index, at, stop, end, is_last);
    }
    return match;
}

bool scrubber_feed(struct scrubber *scrubber, const char *bytes, size_t length, bool is_last, struct buffer *out)
{
    if (scrubber->patterns->count == 0)
        return buffer_append(out, bytes, length);
    if (!buffer_append(&scrubber->held, bytes, length) || !learn_patterns(scrubber))
        return false;

    const char *start = buffer_text(&scrubber->held);
    const char *end = start + scrubber->held.length;
    for (const char *at = start;;) {
        struct match match = next_match(scrubber, at, end, is_last);
        buffer_append(out, at, (size_t)(match.at - at));
        if (match.length == MISMATCH || match.length == UNDECIDED) {
            buffer_consume(&scrubber->held, (size_t)(match.at - start));
            return !out->failed;
        }
        buffer_append_text(out, scrubber->patterns->items[match.place].replacement);
        at = match.at + match.length;
    }
}

void scrubber_free(struct scrubber *scrubber)
{
    forget_patterns(scrubber);
    buffer_free(&scrubber->held);
}
