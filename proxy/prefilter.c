/*
 * No spelling is shorter than its secret. So if the text is sampled at a stride a little under the shortest secret's
 * length, a sample falls inside the start of every match. Each sample is decoded, in each spelling, to a q-gram: a run
 * of GRAM bytes. A Bloom filter holds every q-gram of the start of every secret, and a sample that is not in it rules
 * out a whole stride, however many secrets there are.
 *
 * A sample lies at least LOOK_BEHIND bytes into the match that it must find, so the escape that it may fall in belongs
 * to the match. The decoders need to be right only inside a match, so they check nothing.
 */
#include "proxy/prefilter.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GRAM 6
#define LONGEST_ESCAPE 6 /* \u0041 */
#define LOOK_BEHIND (LONGEST_ESCAPE - 1)
#define LOOK_AHEAD ((size_t)GRAM * LONGEST_ESCAPE)
#define MARGIN (LOOK_BEHIND - 1 + GRAM) /* by how much a secret must be longer than the stride */
#define STRIDE_LEAST 4                  /* below this, sampling costs more than it saves */
#define STRIDE_LIMIT 32
#define WORDS_PER_PATTERN 16
#define WORD_LIMIT 8192 /* 64 KiB */

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

struct prefilter {
    size_t stride; /* 0 if a secret is too short to sample */
    /* False if a secret has a backslash or is not ASCII. Then a sample near a backslash rules out nothing. */
    bool can_decode_json;
    size_t word_mask;
    uint64_t words[];
};

static uint64_t load_word(const unsigned char *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return le64toh(word);
}

/* 0x80 in each byte of the word that equals this one. */
static uint64_t bytes_equal(uint64_t word, unsigned char byte)
{
    word ^= EACH_BYTE(byte);
    return ~(((word & EACH_BYTE(0x7f)) + EACH_BYTE(0x7f)) | word) & EACH_BYTE(0x80);
}

/* A plus sign may spell a space, so the two hash alike. */
static uint64_t hash_gram(uint64_t gram)
{
    gram ^= (bytes_equal(gram, '+') >> 7) * ('+' ^ ' ');
    return gram * UINT64_C(0x9e3779b97f4a7c15);
}

static size_t word_of(const struct prefilter *filter, uint64_t hash)
{
    return (size_t)(hash >> 33) & filter->word_mask;
}

static uint64_t bits_of(uint64_t hash)
{
    return UINT64_C(1) << (hash >> 58) | UINT64_C(1) << (hash >> 52 & 63) | UINT64_C(1) << (hash >> 46 & 63);
}

static inline bool has_gram(const struct prefilter *filter, uint64_t gram)
{
    uint64_t hash = hash_gram(gram);
    return (bits_of(hash) & ~filter->words[word_of(filter, hash)]) == 0;
}

static void add_secret(struct prefilter *filter, const unsigned char *secret)
{
    uint64_t gram = 0;
    for (size_t i = 0; i < filter->stride + MARGIN; i++) {
        filter->can_decode_json &= secret[i] != '\\' && secret[i] < 0x80;
        gram = gram >> 8 | (uint64_t)secret[i] << 8 * (GRAM - 1);
        uint64_t hash = hash_gram(gram);
        if (i + 1 >= GRAM)
            filter->words[word_of(filter, hash)] |= bits_of(hash);
    }
}

struct prefilter *prefilter_new(const struct patterns *patterns)
{
    size_t shortest = STRIDE_LIMIT + MARGIN;
    list_each (pattern, patterns)
        shortest = strnlen(pattern->secret, shortest);
    if (shortest < STRIDE_LEAST + MARGIN)
        return calloc(1, sizeof(struct prefilter));

    size_t words = 1;
    while (words < MIN(patterns->count * WORDS_PER_PATTERN, WORD_LIMIT))
        words *= 2;
    struct prefilter *filter = calloc(1, sizeof *filter + words * sizeof(uint64_t));
    if (!filter)
        return NULL;
    *filter = (struct prefilter){.stride = shortest - MARGIN, .can_decode_json = true, .word_mask = words - 1};
    list_each (pattern, patterns)
        add_secret(filter, (const unsigned char *)pattern->secret);
    return filter;
}

static unsigned hex_pair(const unsigned char *at)
{
    unsigned pair = (unsigned)at[1] << 8 | at[0];
    pair = (pair & 0x0f0f) + 9 * (pair >> 6 & 0x0101);
    return (pair << 4 | pair >> 8) & 0xff;
}

/* Escapes come too often and too irregularly to predict, so this has no branch. */
static uint64_t url_gram(const unsigned char *at)
{
    at -= (at[-1] == '%') | (at[-2] == '%') << 1;
    uint64_t gram = 0;
#pragma GCC unroll 6
    for (unsigned i = 0; i < GRAM; i++) {
        unsigned if_escape = -(unsigned)(*at == '%');
        gram |= (uint64_t)(*at ^ ((*at ^ hex_pair(at + 1)) & if_escape)) << 8 * i;
        at += 1 + (2 & if_escape);
    }
    return gram;
}

static uint64_t json_gram(const unsigned char *sample)
{
    const unsigned char *at = sample - (sample[-1] == '\\');
    for (int back = 2; back <= LOOK_BEHIND; back++)
        if ((sample[-back] == '\\') & (sample[1 - back] == 'u'))
            at = sample - back;
    uint64_t gram = 0;
#pragma GCC unroll 6
    for (unsigned i = 0; i < GRAM; i++) {
        bool is_escape = *at == '\\';
        at += is_escape;
        bool is_hex = is_escape & (*at == 'u');
        gram |= (uint64_t)(is_hex ? hex_pair(at + 3) : *at) << 8 * i;
        at += is_hex ? 5 : 1;
    }
    return gram;
}

static bool may_be_in_match(const struct prefilter *filter, const unsigned char *sample)
{
    uint64_t near = load_word(sample - 2); /* the rest of a percent escape, and the q-gram */
    if (has_gram(filter, near >> 16))
        return true;
    if (bytes_equal(near, '%') && has_gram(filter, url_gram(sample)))
        return true;
    if (!(bytes_equal(near, '\\') | bytes_equal(load_word(sample - LOOK_BEHIND), '\\')))
        return false;
    return !filter->can_decode_json || has_gram(filter, json_gram(sample));
}

const char *prefilter_skip(const struct prefilter *filter, const char *at, const char *end, const char **stop)
{
    size_t stride = filter->stride;
    size_t to_sample = stride - 1 + LOOK_BEHIND;
    *stop = end;
    for (; stride > 0 && (size_t)(end - at) >= to_sample + LOOK_AHEAD; at += stride) {
        if (may_be_in_match(filter, (const unsigned char *)at + to_sample)) {
            *stop = at + stride;
            break;
        }
    }
    return at;
}
