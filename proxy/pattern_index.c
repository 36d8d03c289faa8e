/*
 * The patterns are sorted, so those that start alike stand together, and each byte of text narrows a range of them.
 * Where the text has no single reading, spelling_match tries the patterns that are left.
 */
#include "proxy/pattern_index.h"

#include <stdlib.h>
#include <string.h>

struct entry {
    const char *secret;
    size_t place;
};

struct pattern_index {
    uint64_t followers[256]; /* for each byte that can start a match, follower_bit of each that can come next */
    uint32_t firsts[257];    /* for each byte, how many secrets start with a smaller one */
    struct entry entries[];
};

/* The entries from first up to last, of which `depth` bytes are spelled by the text before `at`. */
struct range {
    const struct entry *first, *last;
    size_t depth;
    const char *at;
};

static uint64_t follower_bit(char byte)
{
    return UINT64_C(1) << ((unsigned char)byte % 64);
}

static int by_secret(const void *one, const void *other)
{
    return strcmp(((const struct entry *)one)->secret, ((const struct entry *)other)->secret);
}

static void note_start(struct pattern_index *index, const char *secret)
{
    if (!secret[0])
        return;
    uint64_t bits = follower_bit(secret[1]) | follower_bit('%') | follower_bit('\\');
    bits |= !secret[1] ? UINT64_MAX : secret[1] == ' ' ? follower_bit('+') : 0;
    index->followers[(unsigned char)secret[0]] |= bits;
    index->followers['+'] |= secret[0] == ' ' ? bits : 0;
    index->followers['\\'] |= follower_bit(secret[0]) | follower_bit('u');
    index->followers['%'] = UINT64_MAX;
}

struct pattern_index *pattern_index_new(const struct patterns *patterns)
{
    struct pattern_index *index = calloc(1, sizeof *index + patterns->count * sizeof(struct entry));
    if (!index)
        return NULL;
    for (size_t i = 0; i < patterns->count; i++) {
        const char *secret = patterns->items[i].secret;
        index->entries[i] = (struct entry){secret, i};
        index->firsts[(unsigned char)secret[0] + 1]++;
        note_start(index, secret);
    }
    for (size_t i = 1; i < COUNT_OF(index->firsts); i++)
        index->firsts[i] += index->firsts[i - 1];
    qsort(index->entries, patterns->count, sizeof(struct entry), by_secret);
    return index;
}

/* The first entry of the range whose next byte is at least this one. */
static inline const struct entry *lower_bound(const struct range *range, unsigned byte)
{
    const struct entry *first = range->first, *last = range->last;
    if ((unsigned char)first->secret[range->depth] >= byte)
        return first;
    if ((unsigned char)last[-1].secret[range->depth] < byte)
        return last;
    while (first < last) {
        const struct entry *middle = first + (last - first) / 2;
        if ((unsigned char)middle->secret[range->depth] < byte)
            first = middle + 1;
        else
            last = middle;
    }
    return first;
}

/* A secret that has ended sorts first, and has no next byte to narrow by. */
static bool can_narrow(const struct range *range, const char *end)
{
    return range->first < range->last && range->at < end && (range->depth == 0 || range->first->secret[range->depth]);
}

static inline void narrow(const struct pattern_index *index, struct range *range, struct reading reading)
{
    bool is_whole = range->depth == 0;
    const struct entry *first =
        is_whole ? index->entries + index->firsts[reading.low] : lower_bound(range, reading.low);
    range->last = is_whole ? index->entries + index->firsts[reading.high + 1] : lower_bound(range, reading.high + 1);
    range->first = first;
    range->depth += reading.length > 0;
    range->at += reading.length;
}

static void match_as(const struct pattern_index *index, enum spelling spelling, struct range range, const char *end,
                     bool is_last, struct match *best)
{
    for (struct reading reading = {.length = 1}; reading.length > 0 && can_narrow(&range, end);) {
        reading = spelling_read(spelling, range.at, end);
        if (reading.high == 0)
            return;
        narrow(index, &range, reading);
    }
    for (const struct entry *entry = range.first; entry < range.last && best->length != UNDECIDED; entry++) {
        const char *rest = entry->secret + range.depth;
        size_t length = spelling_match(spelling, range.at, end, rest);
        if ((length == MISMATCH && *rest) || (length == UNDECIDED && is_last))
            continue;
        length += length == UNDECIDED ? 0 : (size_t)(range.at - best->at);
        if (length > best->length || (length == best->length && entry->place < best->place))
            *best = (struct match){best->at, length, entry->place};
    }
}

static struct match match_longest(const struct pattern_index *index, const char *at, const char *end, bool is_last)
{
    struct match best = {.at = at};
    struct range range = {index->entries, index->entries + index->firsts[256], .at = at};
    /* Up to the first of these bytes, all spellings agree. */
    while (can_narrow(&range, end) && *range.at != '%' && *range.at != '\\' && *range.at != '+') {
        unsigned byte = (unsigned char)*range.at;
        if (byte == 0)
            return best;
        narrow(index, &range, (struct reading){byte, byte, 1});
    }
    for (enum spelling spelling = 0; spelling < SPELLING_COUNT && range.first < range.last; spelling++)
        match_as(index, spelling, range, end, is_last, &best);
    return best;
}

struct match pattern_index_find(const struct pattern_index *index, const char *at, const char *stop, const char *end,
                                bool is_last)
{
    for (; at < stop; at++) {
        uint64_t followers = index->followers[(unsigned char)*at];
        if (at + 1 < end ? !(followers & follower_bit(at[1])) : !followers)
            continue;
        struct match match = match_longest(index, at, end, is_last);
        if (match.length != MISMATCH)
            return match;
    }
    return (struct match){.at = stop};
}
