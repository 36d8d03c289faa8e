/* Puts a secret's value where its placeholder stands in a URL or a body, spelled as that place needs. Pure. */
#pragma once

#include "proxy/message.h"
#include "proxy/scrub.h"
#include "proxy/settings.h"

/* Returns text itself if it holds no placeholder. */
const char *swap_text(struct arena *arena, const char *text, const char *placeholder, const char *value);
/* Encodes all but letters, digits, "-._~" and the characters of kept. */
const char *percent_encode(struct arena *arena, const char *text, const char *kept);
/* Which of SWAP_PATH and SWAP_QUERY hold the placeholder. */
unsigned swap_find_in_target(const char *target, const char *placeholder);
/* Swaps in those parts of the target that the secret's entry names. */
const char *swap_in_target(struct arena *arena, const char *target, const struct credential *credential);
/* The value as a body with these headers spells it. */
const char *swap_spell_for_body(struct arena *arena, const struct headers *headers, const char *value);
