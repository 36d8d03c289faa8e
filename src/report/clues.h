/* Finds a system error, and the paths that it is about, in a failed command's output. All of it is untrusted. */
#pragma once

#include "base/arena.h"
#include "report/capture.h"

struct clues {
    struct arena *arena;
    const char *text;          /* the end of stdout, then the end of stderr */
    const struct strings *env; /* the command's, which choose its language */
};

struct clue {
    const char *line;     /* NULL if the error is not mentioned */
    struct strings names; /* as the line spells them, in order */
};

struct clues clues_gather(struct arena *arena, const struct capture *const captures[2], const struct strings *env);
/* The last line that holds the phrase, in any case. */
struct clue clue_of_phrase(const struct clues *clues, const char *phrase);
/* The last line that gives the error in English, in the command's language, or by its symbol, such as "EROFS". */
struct clue clue_of_error(const struct clues *clues, int number, const char *symbol);

#define CLUE_OF(clues, error) clue_of_error(clues, error, #error)
