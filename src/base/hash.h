/* 64-bit FNV-1a. It is not cryptographic: collisions can be forged. Stored names depend on it. */
#pragma once

#include "base/arena.h"

#include <inttypes.h>
#include <string.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t hash_add(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* A short name for a text. */
static inline const char *fingerprint(struct arena *arena, const char *text)
{
    return arena_format(arena, "%016" PRIx64, hash_add(HASH_START, text, strlen(text)));
}
