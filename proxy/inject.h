/* Puts real credentials into a request. */
#pragma once

#include "proxy/message.h"
#include "proxy/scrub.h"
#include "proxy/settings.h"

/* Whether the secret may go with this request. */
bool inject_is_usable(const struct credential *credential, const struct request *request);
/* Whether the request's head will carry the secret, as opposed to merely going to one of its hosts. */
bool inject_is_in_head(struct arena *arena, const struct credential *credential, const struct request *request);
/* What to scrub from replies for the credential's present value. */
void inject_add_patterns(struct arena *arena, const struct credential *credential, struct patterns *patterns);
/*
 * Swaps the placeholders of the secrets that may go with this request, and adds those that are injected unasked.
 * patterns gains each Basic credential that this made, so that an echo of it can be turned back.
 */
void inject_credentials(struct arena *arena, const struct credentials *credentials, struct request *request,
                        struct patterns *patterns);
/* Tells the manager of each placeholder that this request will carry out unchanged. */
void inject_note_placeholders(const struct credentials *credentials, const struct request *request);
