/*
 * What secrets ask of a request's body. Placeholders are swapped in it as it arrives, or only looked for. It is held
 * back until it is whole if the head depends on it, through Content-Length or a signature.
 */
#pragma once

#include "proxy/scrub.h"
#include "proxy/sigv4.h"

struct exchange;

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

/* Before any placeholder is swapped in the head. It fails the exchange if the request cannot be signed again. */
void upload_start(struct exchange *exchange, const struct credentials *credentials);
/* Adds a piece to exchange->upload, or fails the exchange. */
void upload_take(struct exchange *exchange, const char *bytes, size_t length, bool is_last);
/* Completes the head, once the body is whole or need not be held. */
void upload_settle_head(struct exchange *exchange);
void upload_free(struct upload_filter *filter);
