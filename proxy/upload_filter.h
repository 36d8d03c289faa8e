/* What an exchange keeps for upload.c. */
#pragma once

#include "proxy/scrub.h"
#include "proxy/sigv4.h"

/* A placeholder that will go out as it is, and what to tell the user if the body has it. */
struct watched_placeholder {
    const struct credential *credential;
    size_t place; /* among the secrets */
    bool is_usable;
};

struct upload_filter {
    struct patterns swaps; /* from placeholders to values */
    struct scrubber swapper;
    struct LIST_OF(struct watched_placeholder) watched;
    struct buffer seam; /* the end of the last piece, where a placeholder may have started */
    const struct credential *signer;
    struct sigv4 sigv4;
    bool is_held;
    size_t counted; /* its share of what all bodies hold */
};
