/*
 * One HTTP request and its reply. A handler may answer later, from any callback of the loop. The request is freed once
 * it is closed and nobody holds it, and every call here is harmless on a closed one.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "http/program/events.h"

/* A streamed body waits in memory up to this much in each direction, and then the sender is slowed. */
#define STREAM_WINDOW ((size_t)256 << 10)
#define WHOLE_BODY_LIMIT ((size_t)4 << 20)
#define PATH_ARGUMENT_LIMIT 3
#define SIZE_UNKNOWN UINT64_MAX

struct guest;
struct http_route;
struct key;
struct MHD_Connection;

struct http_request {
    struct arena arena;                /* freed with the request */
    struct MHD_Connection *connection; /* NULL once it is closed */
    const char *method;
    const char *target;                         /* as it was sent, with the query */
    const char *path;                           /* decoded */
    const char *arguments[PATH_ARGUMENT_LIMIT]; /* what each '*' of the route matched */
    const struct http_route *route;
    const struct key *key; /* who asks: the key that was sent, or the guest's owner */
    struct guest *guest;   /* held until the request is freed; NULL unless the route names one */
    uint16_t port;         /* the guest's port that is meant, or 0 on the control plane */

    struct buffer body; /* all of it, or for a streamed one, what has come and is not yet consumed */
    bool is_streamed;   /* otherwise on_body is called only at the end */
    bool has_body_ended;
    json_object *json; /* the body of a route that takes JSON: always an object */

    /* The handler's own. None is called from within a call of this header's, or after on_close. */
    void *state;
    void (*on_body)(struct http_request *request);  /* more of a streamed body has come, or its end */
    void (*on_drain)(struct http_request *request); /* the client has taken all of a streamed reply so far */
    void (*on_close)(struct http_request *request); /* the reply is sent, or the client has gone. Called once */
};

/* Keeps it from being freed, as a job that uses it must. */
struct http_request *request_hold(struct http_request *request);
void request_release(struct http_request *request);

/* These return NULL if there is none. The text lasts as long as the request. */
const char *request_header(struct http_request *request, const char *name);
const char *request_query(struct http_request *request, const char *name);

struct http_pair {
    const char *name, *value;
};

struct http_pairs LIST_OF(struct http_pair);

const struct http_pairs *request_headers(struct http_request *request);
const struct http_pairs *request_queries(struct http_request *request);
/* Whether this JSON has a NUL, plain or escaped, at which a C string would be cut. */
bool holds_nul(const char *json, size_t length);
/* Drops bytes from the front of a streamed body, which makes room for more. */
void request_consume(struct http_request *request, size_t count);

/*
 * The first reply counts, and later ones are ignored. It is sent when the request's body has ended, and what is left
 * of that body is thrown away.
 */

/* Before the reply. The text is copied. */
void reply_header(struct http_request *request, const char *name, const char *value);
void reply_bytes(struct http_request *request, unsigned status, const char *type, const void *bytes, size_t length);
void reply_empty(struct http_request *request, unsigned status);
/* Takes over the value. With failed, as json_put sets it, the reply is a 500. */
void reply_json(struct http_request *request, unsigned status, json_object *value, bool failed);
/* {"code": STATUS, "message": ...} */
void reply_error(struct http_request *request, unsigned status, const char *format, ...) PRINTF_LIKE(3);
/* The same, with the status that fits the error, and its remedy after the message. */
void reply_failure(struct http_request *request, const cordon_error *error);

/* type may be NULL. reply_end or reply_abort follows, unless the client goes first. */
void reply_stream(struct http_request *request, unsigned status, const char *type, uint64_t size);
/* Stop writing while reply_is_full, until on_drain. A client that falls behind by --max-buffered is cut off. */
void reply_write(struct http_request *request, const void *bytes, size_t length);
bool reply_is_full(const struct http_request *request);
void reply_end(struct http_request *request);
/* Cuts the connection, so that a broken reply cannot look whole. */
void reply_abort(struct http_request *request);
/*
 * In place of a reply, lends the socket and its GnuTLS session (or NULL), until reply_abort. -1 unless the whole
 * request has come and waits for a reply.
 */
int request_take_over(struct http_request *request, void **tls);

/* One with no connection, as the fuzzer makes. request_close ends it. */
struct http_request *request_new(const char *method, const char *target, const char *path);
void request_add_header(struct http_request *request, const char *name, const char *value);

/* For listener.c. These three are libmicrohttpd's callbacks, less what they do not use. */

/* on_head replies, or sets on_body. */
struct http_request *request_begin(struct MHD_Connection *connection, const char *method, const char *target,
                                   const char *path, void (*on_head)(struct http_request *request));
/* False closes the connection. */
bool request_continue(struct http_request *request, const char *upload, size_t *length);
void request_close(struct http_request *request);
/* Is set to "at once" whenever libmicrohttpd has new work. */
extern struct timer http_timer;
