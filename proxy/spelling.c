#include "proxy/spelling.h"

#include "base/text.h"

#define NO_BYTE ((struct reading){.low = 1, .high = 0})
#define ANY_BYTE ((struct reading){.low = 1, .high = 0xff})
#define NOT_HEX 0x10000U /* more than four digits can hold */

static unsigned hex_digit(char character)
{
    unsigned digit = (unsigned char)character - (unsigned)'0';
    unsigned letter = ((unsigned char)character | 0x20U) - 'a';
    return digit < 10 ? digit : letter < 6 ? letter + 10 : NOT_HEX;
}

/* Matches the prefix, and then the value in so many hex digits. Case does not matter. */
static size_t match_escape(const char *start, const char *end, const char *prefix, unsigned value, unsigned digits)
{
    const char *at = start;
    for (; *prefix && at < end; prefix++, at++)
        if ((*at == 'U' ? 'u' : *at) != *prefix)
            return MISMATCH;
    for (; digits > 0 && at < end; digits--, at++)
        if (hex_digit(*at) != (value >> 4 * (digits - 1) & 0xf))
            return MISMATCH;
    return digits > 0 ? UNDECIDED : (size_t)(at - start);
}

static size_t match_code_point(const char *at, const char *end, unsigned point)
{
    if (point <= 0xffff)
        return match_escape(at, end, "\\u", point, 4);
    size_t first = match_escape(at, end, "\\u", 0xd7c0 + (point >> 10), 4);
    if (first == MISMATCH || first == UNDECIDED)
        return first;
    size_t second = match_escape(at + first, end, "\\u", 0xdc00 + (point & 0x3ff), 4);
    return second == MISMATCH || second == UNDECIDED ? second : first + second;
}

/* Each of these matches the start of *secret in one spelling, and steps past what it matched. */
static size_t spelled_plainly(const char *at, const char **secret)
{
    return *at == *(*secret)++;
}

static size_t spelled_for_url(const char *at, const char *end, const char **secret)
{
    char byte = *(*secret)++;
    if (*at != '%')
        return *at == byte || (*at == '+' && byte == ' ');
    return match_escape(at, end, "%", (unsigned char)byte, 2);
}

static size_t spelled_for_json(const char *at, const char *end, const char **secret)
{
    if (*at != '\\')
        return spelled_plainly(at, secret);
    if (at + 1 == end)
        return UNDECIDED;
    if (at[1] != 'u')
        return at[1] == *(*secret)++ ? 2 : MISMATCH;

    /* Servers read a header's bytes as Latin-1 or as UTF-8. */
    unsigned point = (unsigned char)**secret;
    size_t matched = match_code_point(at, end, point);
    size_t size = text_character_length(*secret, strnlen(*secret, 4));
    if (matched != MISMATCH || size < 2) {
        (*secret)++;
        return matched;
    }
    point &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++)
        point = point << 6 | ((unsigned char)(*secret)[i] & 0x3fU);
    *secret += size;
    return match_code_point(at, end, point);
}

size_t spelling_match(enum spelling spelling, const char *at, const char *end, const char *secret)
{
    const char *start = at;
    while (*secret) {
        size_t length = at == end                   ? UNDECIDED
                        : spelling == SPELLING_URL  ? spelled_for_url(at, end, &secret)
                        : spelling == SPELLING_JSON ? spelled_for_json(at, end, &secret)
                                                    : spelled_plainly(at, &secret);
        if (length == MISMATCH || length == UNDECIDED)
            return length;
        at += length;
    }
    return (size_t)(at - start);
}

static struct reading exactly(unsigned byte, size_t length)
{
    return (struct reading){byte, byte, length};
}

static struct reading read_url_escape(const char *at, const char *end)
{
    if (end - at < 2)
        return ANY_BYTE;
    unsigned value = hex_digit(at[1]) << 4 | (end - at < 3 ? 0 : hex_digit(at[2]));
    if (value >= NOT_HEX)
        return NO_BYTE;
    return end - at < 3 ? (struct reading){.low = value, .high = value | 0xf} : exactly(value, 3);
}

static struct reading read_json_escape(const char *at, const char *end)
{
    if (end - at >= 2 && at[1] != 'u')
        return exactly((unsigned char)at[1], 2);
    if (end - at < 6)
        return ANY_BYTE;
    unsigned value = hex_digit(at[2]) << 12 | hex_digit(at[3]) << 8 | hex_digit(at[4]) << 4 | hex_digit(at[5]);
    if (value >= NOT_HEX)
        return NO_BYTE;
    return value < 0x80 ? exactly(value, 6) : (struct reading){.low = 0x80, .high = 0xff};
}

struct reading spelling_read(enum spelling spelling, const char *at, const char *end)
{
    if (spelling == SPELLING_URL && *at == '%')
        return read_url_escape(at, end);
    if (spelling == SPELLING_URL && *at == '+')
        return (struct reading){.low = ' ', .high = '+'};
    if (spelling == SPELLING_JSON && *at == '\\')
        return read_json_escape(at, end);
    return exactly((unsigned char)*at, 1);
}
