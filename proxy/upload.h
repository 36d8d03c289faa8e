/*
 * What secrets ask of a request's body. Placeholders are swapped in it as it arrives, or only looked for. It is held
 * back until it is whole if the head depends on it, through Content-Length or a signature.
 */
#pragma once

#include "proxy/exchange.h"

/* Before any placeholder is swapped in the head. It fails the exchange if the request cannot be signed again. */
void upload_start(struct exchange *exchange, const struct credentials *credentials);
/* Adds a piece to exchange->upload, or fails the exchange. */
void upload_take(struct exchange *exchange, const char *bytes, size_t length, bool is_last);
/* Completes the head, once the body is whole or need not be held. */
void upload_settle_head(struct exchange *exchange);
void upload_filter_free(struct upload_filter *filter);
