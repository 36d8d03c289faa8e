/* A client of the Kubernetes API. One thread at a time may use it. */
#pragma once

#include "kube/types.h"

/* Reads the configuration, with no round trip. kube_close is safe after a failure, and on a zeroed struct. */
bool kube_connect(struct kube *kube, cordon_error **error);
/*
 * The same from what other has read, its credentials included, so that no plug-in runs again. The arena of other must
 * outlast kube. Other threads may copy other meanwhile, but not call through it.
 */
bool kube_connect_like(struct kube *kube, const struct kube *other, cordon_error **error);
void kube_close(struct kube *kube);

/*
 * True once the whole reply is there, whatever its status. It waits and asks again after 429, and once with renewed
 * credentials after 401. A server that does not answer gives a retryable ERROR_UNAVAILABLE.
 */
bool kube_call(struct kube *kube, struct kube_call *call, cordon_error **error);
/*
 * Fails with the server's own words unless the status means success: ERROR_DENIED for 401 and 403, ERROR_NOT_FOUND
 * for 404, and otherwise ERROR_ENGINE, retryable for 429 and 5xx. Only 401 and 429 get a hint.
 */
bool kube_call_succeeded(const struct kube_call *call, cordon_error **error);
const char *kube_call_message(const struct kube_call *call);
/* The reason of a Status, such as "AlreadyExists", or "". */
const char *kube_call_reason(const struct kube_call *call);
void kube_call_free(struct kube_call *call);

#define auto_kube_call __attribute__((cleanup(kube_call_free)))

/* One request. It fills in the reply, and *retry_after with the seconds of that header if there is one. */
typedef bool kube_attempt(struct kube *kube, struct kube_call *call, int64_t deadline, long *retry_after,
                          cordon_error **error);
/* Makes the attempt, and again after 429 or 401. */
bool kube_repeat(struct kube *kube, struct kube_call *call, kube_attempt *attempt, cordon_error **error);
