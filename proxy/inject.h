/* Puts real credentials into a request. */
#pragma once

#include "proxy/message.h"
#include "proxy/scrub.h"
#include "proxy/settings.h"

/*
 * Swaps the placeholders of the secrets that may go with this request, and adds those that are injected unasked.
 * patterns gains each Basic credential that this made, so that an echo of it can be turned back.
 */
void inject_credentials(struct arena *arena, const struct credentials *credentials, struct request *request,
                        struct patterns *patterns);
/* Tells the manager of each placeholder that this request will carry out unchanged. */
void inject_note_placeholders(const struct credentials *credentials, const struct request *request);
