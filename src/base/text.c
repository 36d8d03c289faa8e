#include "base/text.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#define DISTANCE_LIMIT 64

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t wanted = strlen(suffix);
    return length >= wanted && text_equal(text + length - wanted, suffix);
}

bool text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out, size, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < size;
}

size_t text_character_length(const char *bytes, size_t length)
{
    static const unsigned smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)bytes;
    if (length == 0)
        return 0;
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc0 || at[0] > 0xf4)
        return 0;

    size_t wanted = 2 + (size_t)(at[0] >= 0xe0) + (size_t)(at[0] >= 0xf0);
    if (wanted > length)
        return 0;
    unsigned value = at[0] & (0x7fU >> wanted);
    for (size_t i = 1; i < wanted; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (at[i] & 0x3fU);
    }
    bool is_surrogate = value >= 0xd800 && value <= 0xdfff;
    return value < smallest[wanted] || value > 0x10ffff || is_surrogate ? 0 : wanted;
}

static bool is_control(const char *character)
{
    const unsigned char *at = (const unsigned char *)character;
    return at[0] < 0x20 || at[0] == 0x7f || (at[0] == 0xc2 && at[1] < 0xa0);
}

void text_printable(char *out, size_t size, const char *text)
{
    size_t used = 0;
    const char *end = text + strlen(text);
    while (text < end) {
        size_t length = text_character_length(text, (size_t)(end - text));
        bool is_plain = length > 0 && !is_control(text);
        size_t needed = is_plain ? length : 4;
        if (used + needed >= size)
            break;
        if (is_plain)
            memcpy(out + used, text, length);
        else
            text_format(out + used, size - used, "\\x%02x", (unsigned char)*text);
        used += needed;
        text += is_plain ? length : 1;
    }
    out[used] = '\0';
}

size_t text_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, DISTANCE_LIMIT);
    size_t b_length = strnlen(b, DISTANCE_LIMIT);
    size_t row[DISTANCE_LIMIT + 1] = {0};
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;

    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t replaced = diagonal + (a[i - 1] != b[j - 1]);
            size_t shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[b_length];
}

const char *text_of_errno(int number)
{
    /* English, whatever the host program's locale. The C locale is a static object, so nothing is allocated. */
    return strerror_l(number, newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

bool text_random(char *out, size_t size)
{
    unsigned char bytes[256];
    size_t count = size - 1;
    if (count > sizeof bytes || getrandom(bytes, count, 0) != (ssize_t)count)
        return false;
    for (size_t i = 0; i < count; i++)
        out[i] = "0123456789abcdef"[bytes[i] & 15];
    out[count] = '\0';
    return true;
}

const char *text_time_now(char out[TEXT_TIME_SIZE], bool with_milliseconds)
{
    struct timespec now;
    struct tm parts = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &parts);
    size_t length = strftime(out, TEXT_TIME_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    text_format(out + length, TEXT_TIME_SIZE - length, with_milliseconds ? ".%03ldZ" : "Z", now.tv_nsec / 1000000);
    return out;
}
