#include "base/base64.h"

#include <stdint.h>
#include <string.h>

#define SHARED_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const char *encode(struct arena *arena, const char *text, size_t length, const char *digits)
{
    char *encoded = arena_alloc(arena, (length + 2) / 3 * 4 + 1);
    if (!encoded)
        return "";
    char *out = encoded;
    for (size_t at = 0; at < length; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < length ? (unsigned char)text[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(at + i <= length ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    return encoded;
}

const char *base64_encode_bytes(struct arena *arena, const char *bytes, size_t length)
{
    return encode(arena, bytes, length, SHARED_DIGITS "+/");
}

const char *base64_encode(struct arena *arena, const char *text)
{
    return base64_encode_bytes(arena, text, strlen(text));
}

const char *base64url_encode(struct arena *arena, const char *text)
{
    return encode(arena, text, strlen(text), SHARED_DIGITS "-_");
}

const char *base64_decode(struct arena *arena, const char *encoded)
{
    static const char digits[] = SHARED_DIGITS "+/";
    unsigned char values[256] = {0};
    for (unsigned char i = 0; i < 64; i++)
        values[(unsigned char)digits[i]] = i;
    size_t length = strspn(encoded, digits);
    if (length % 4 == 1 || encoded[length + strspn(encoded + length, "=")])
        return NULL;
    char *text = arena_alloc(arena, length + 1);
    if (!text)
        return NULL;
    char *out = text;
    uint32_t pending = 0;
    unsigned bits = 0;
    for (size_t i = 0; i < length; i++) {
        pending = pending << 6 | values[(unsigned char)encoded[i]];
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            *out++ = (char)(pending >> bits & 255);
        }
    }
    return text;
}
