/* The state of a client, of a call and of an exec. client.h and exec.h have the functions. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/libcurl.h"
#include "kube/config.h"
#include "wire/bridge.h"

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

/* It starts zeroed, and must not move. Once open it does not use its struct kube, so another thread may carry it. */
struct kube_exec {
    struct carrier carrier;
    long status; /* of the reply to the upgrade, or 0 */
    /* To be read once no thread carries it. */
    char stderr_text[512]; /* the start of the command's stderr */
    bool has_ended;        /* the server has said how the command ended; without that, the connection was cut */
    int exit_code;         /* if it has ended; -1 if it did not run, and then message says why */
    char message[512];

    struct kube_stream *stream;
};
