/* HTTP requests to a registry, its token service and its storage. A client belongs to one thread. */
#pragma once

#include "base/buffer.h"
#include "base/caller.h"
#include "base/libcurl.h"

struct http_client {
    struct arena arena;
    const struct libcurl *curl;
    const struct caller *caller;
    int stop_fd;         /* readable once every request should end */
    bool allow_loopback; /* only a registry on loopback may send cordon to loopback */
    CURL *handle;        /* keeps its connections */
};

struct http_request {
    const char *url;
    const char *authorization; /* the field's value, or NULL. It goes only to url's scheme, host and port. */
    const char *accept;        /* or NULL */
    const char *form;          /* makes it a POST, which follows no redirect */
    /* The successful reply's body. A request that is repeated resumes after what has been received. */
    bool (*on_bytes)(void *context, const char *bytes, size_t length, cordon_error **error);
    void *context;
    uint64_t received;
};

struct http_reply {
    long status;           /* 0 if no whole reply came */
    CURLcode result;       /* why not */
    const char *cause;     /* the same in words, or the message in a failure's body; never NULL */
    const char *host;      /* that was asked last */
    bool is_from_origin;   /* no redirect led elsewhere */
    const char *challenge; /* every WWW-Authenticate field; never NULL */
    int64_t retry_after;   /* in seconds, or 0 */
};

/* Whether a URL's host is localhost or a loopback address. */
bool http_is_loopback(struct http_client *client, const char *url);
/* Follows redirects. False only for a failure that no retry can mend; the rest is in the reply. */
bool http_send(struct http_client *client, struct http_request *request, struct http_reply *reply,
               cordon_error **error);
void http_client_close(struct http_client *client);

#define auto_http_client __attribute__((cleanup(http_client_close)))
