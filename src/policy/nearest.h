/* Picks the known word that a mistyped one most resembles. */
#pragma once

#include "base/text.h"

struct nearest {
    const char *typed;
    const char *word;
    size_t distance;
    bool is_close; /* enough to be worth suggesting */
};

static inline void nearest_consider(struct nearest *nearest, const char *word)
{
    /* A word that was cut short or padded ("mem", "max_pids") is closer than its edit distance says. */
    bool is_part =
        strlen(nearest->typed) >= 3 && (strcasestr(word, nearest->typed) || strcasestr(nearest->typed, word));
    size_t distance = text_distance(nearest->typed, word);
    bool is_close = is_part || distance <= (strlen(nearest->typed) + 2) / 3;
    distance = is_part ? distance : distance * 4;
    if (!nearest->word || (is_close == nearest->is_close ? distance < nearest->distance : is_close)) {
        nearest->is_close = is_close;
        nearest->word = word;
        nearest->distance = distance;
    }
}
