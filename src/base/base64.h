/* The library links nothing that offers base64. */
#pragma once

#include "base/arena.h"

/* All are padded. */
const char *base64_encode_bytes(struct arena *arena, const char *bytes, size_t length);
const char *base64_encode(struct arena *arena, const char *text);
const char *base64url_encode(struct arena *arena, const char *text);
/* From the standard alphabet. NULL if it is malformed. */
const char *base64_decode(struct arena *arena, const char *encoded);
