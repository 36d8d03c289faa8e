/*
 * JKS is a header and then the certificates, each with a name and a date; numbers are big-endian. The digest that ends
 * a store is keyed by its password. This store has none, so Java reads no digest.
 */
#include "network/java_trust.h"

#include "base/base64.h"
#include "base/text.h"

#include <endian.h>

#define PEM_START "-----BEGIN CERTIFICATE-----"
#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_COUNT_OFFSET 8
#define JKS_TRUSTED_CERTIFICATE 2
#define DER_LONG_SEQUENCE "\x30\x82" /* two bytes of length follow */

static void add_number(struct buffer *store, uint64_t number, size_t size)
{
    while (size-- > 0)
        buffer_append(store, &(unsigned char){(unsigned char)(number >> 8 * size)}, 1);
}

static void add_text(struct buffer *store, const char *text)
{
    add_number(store, strlen(text), 2);
    buffer_append_text(store, text);
}

/* Java gives up on a whole store for one bad entry, so one that is cut short or is no DER is left out. */
static const char *decode(struct arena *arena, const char *body, size_t *length)
{
    size_t size = strcspn(body, "-");
    char *digits = arena_alloc(arena, size + 1);
    if (!digits)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        if (body[i] > ' ' && body[i] != '=')
            digits[count++] = body[i];
    const char *der = base64_decode(arena, digits);
    *length = count * 6 / 8;
    bool is_whole = der && *length > 4 && text_after(der, DER_LONG_SEQUENCE) &&
                    *length - 4 == (size_t)((unsigned char)der[2] << 8 | (unsigned char)der[3]);
    return is_whole ? der : NULL;
}

bool java_trust_add(const char *bundle, struct buffer *store)
{
    auto_arena struct arena arena = {0};
    if (store->length == 0) {
        add_number(store, JKS_MAGIC, 4);
        add_number(store, JKS_VERSION, 4);
        add_number(store, 0, 4);
    }
    if (store->failed)
        return false;
    uint32_t count;
    memcpy(&count, store->bytes + JKS_COUNT_OFFSET, sizeof count);
    count = be32toh(count);
    for (const char *at = bundle; (at = strstr(at, PEM_START));) {
        at += strlen(PEM_START);
        size_t length = 0;
        const char *der = decode(&arena, at, &length);
        if (!der)
            continue;
        add_number(store, JKS_TRUSTED_CERTIFICATE, 4);
        add_text(store, arena_format(&arena, "root-%u", count++));
        add_number(store, 0, 8);
        add_text(store, "X.509");
        add_number(store, length, 4);
        buffer_append(store, der, length);
    }
    memcpy(store->bytes + JKS_COUNT_OFFSET, &(uint32_t){htobe32(count)}, sizeof count);
    return !arena.failed && !store->failed;
}
