/* A client of the Kubernetes API. One thread at a time may use it. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/libcurl.h"
#include "kube/config.h"

#define KUBE_TIMEOUT (30 * SECOND)
#define KUBE_REPLY_LIMIT ((size_t)32 << 20)

/* What proves who the caller is at present. Token files and plug-ins renew it. */
struct kube_credentials {
    struct buffer token, certificate, key;
    time_t expiry; /* 0: none */
    bool is_known;
};

struct kube {
    /* The caller sets these, and zeroes the rest. The arena does not grow with the number of calls. */
    struct arena *arena;
    int cancel_fd; /* or -1 */
    struct kube_choice choice;

    struct kube_config config;
    struct kube_credentials credentials;
    const struct libcurl *curl;
};

struct kube_call {
    /* The request. */
    const char *purpose; /* completes "cannot ..." */
    const char *method;  /* a PATCH is a JSON merge patch */
    const char *path;    /* with its query; text from elsewhere goes through url_escape of engine/url.h */
    json_object *json;
    const char *accept; /* NULL: JSON */
    int64_t timeout;    /* for the whole call, with its waits after 429; 0 is KUBE_TIMEOUT */
    int64_t grace;      /* how long the answer is still awaited once the caller has given up */
    /*
     * For a path with watch=1: takes each event, {"type": ..., "object": ...}, which lasts for the call only unless
     * json_object_get keeps it. False ends the watch. So does the timeout, which is no failure once the server has
     * answered.
     */
    bool (*on_event)(void *context, json_object *event);
    void *context;

    /* The reply. */
    long status;
    struct buffer body;
    json_object *reply; /* the body, if it is JSON */
};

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
