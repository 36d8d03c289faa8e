/*
 * Signs a request again with AWS Signature Version 4. The command's own signature says which region, service and
 * headers to sign. libcurl's signer chooses the headers itself and cannot hash an upload, so it does not fit. Pure.
 */
#pragma once

#include "proxy/message.h"
#include "proxy/settings.h"

struct sigv4 {
    const char *day, *region, *service;
    const char *time;
    struct strings header_names;
    const char *payload_hash; /* as the client states it; NULL if the body must be hashed */
};

/* Whether the request is signed with this placeholder as its access key id, in a header or in its query. */
bool sigv4_is_meant(const struct request *request, const char *placeholder);
/* Returns why the request cannot be signed again, or NULL. */
const char *sigv4_read(struct arena *arena, const struct request *request, struct sigv4 *sigv4);
/* Replaces Authorization and the session token, and returns the signature. A failure marks the arena. */
const char *sigv4_sign(struct arena *arena, const struct sigv4 *sigv4, const struct credential *credential,
                       const struct buffer *body, struct request *request);
