/* A client of the Docker Engine API. Several calls may be under way at once, in one thread. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "engine/route.h"
#include "engine/url.h"

#define ENGINE_TIMEOUT (60 * SECOND)
#define ENGINE_REPLY_LIMIT ((size_t)8 << 20)

struct engine {
    struct arena *arena;
    int cancel_fd;
    struct engine_address address;
    struct route route;
    const char *server; /* its name and release */
    unsigned version;   /* the agreed API is 1.version; 0 until the engine has answered */
    const struct libcurl *curl;
    CURLM *transfers;
};

/* The body of a PUT, of limit bytes; or where a successful reply goes, of at most that many. */
struct call_file {
    int fd;
    uint64_t limit, done;
};

struct call {
    /* The request. */
    const char *purpose; /* completes "cannot ..." */
    const char *method;
    const char *path; /* with its query; text from elsewhere goes through url_escape */
    json_object *json;
    const struct buffer *archive; /* a body other than JSON */
    struct call_file *file;
    const char *header;
    int64_t timeout; /* the longest silence; 0 is ENGINE_TIMEOUT */
    int64_t grace;   /* how long the answer is still awaited once the caller has given up */
    /* Takes each line of a successful reply, which then is not kept. */
    void (*on_line)(void *context, const char *line, size_t length);
    void *context;

    /* The reply. */
    long status; /* 0 until the headers are whole */
    struct buffer body;
    json_object *reply; /* the body, once it is whole and if it is JSON */
    char api_version[16], server[96];
    bool finished;

    struct engine *engine;
    CURL *handle;
    struct dial dial;
    struct curl_slist *headers;
    CURLcode result;
    int64_t last_activity;
};

/* Reaches the engine at engine->address, and agrees on a version. The caller has set arena and cancel_fd. */
bool engine_connect(struct engine *engine, cordon_error **error);
/* The same with no round trip, for the engine that other has reached. Another thread may be using other. */
bool engine_connect_like(struct engine *engine, const struct engine *other, cordon_error **error);
void engine_close(struct engine *engine);

/* True once the whole reply is there, whatever its status. */
bool engine_call(struct engine *engine, struct call *call, cordon_error **error);
/* True once the headers are there. The body goes on arriving during other calls. */
bool engine_begin(struct engine *engine, struct call *call, cordon_error **error);
/* Waits until a call that has begun ends, or fd is readable. */
bool engine_watch(struct call *call, int fd, cordon_error **error);
/* Fails with the engine's own words unless the status means success. */
bool call_succeeded(const struct call *call, cordon_error **error);
const char *call_message(const struct call *call);
void call_free(struct call *call);

#define auto_call __attribute__((cleanup(call_free)))

/* Whether the cause that an engine gave for a failure may go away by itself. */
bool failure_may_pass(long status, const char *message);
/* An engine gives its causes only as text. This is the one place that turns them into typed ones. */
enum error_cause failure_cause(const char *message);
