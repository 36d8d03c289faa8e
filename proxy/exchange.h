/*
 * One request and its reply. server.c fills `upload` and drains `download`; upstream.c does the reverse.
 * Whichever finds its buffer full or empty pauses, and the other wakes it.
 */
#pragma once

#include "proxy/approval.h"
#include "proxy/decoder.h"
#include "proxy/inside.h"
#include "proxy/message.h"
#include "proxy/refresh.h"
#include "proxy/route.h"
#include "proxy/scrub.h"
#include "proxy/upload_filter.h"

#include <curl/curl.h>
#include <microhttpd.h>

struct reply {
    unsigned status;
    struct headers headers;
    int64_t length; /* of the body that the client will get */
    size_t head_size;
    size_t refusal_left; /* of the body with which a server declines WebSocket */
    bool has_head;       /* the headers are all there, checked and scrubbed */
};

struct exchange {
    struct arena arena;
    struct request request;
    const char *judged_target; /* as the rules saw it, before any secret went in */
    struct route route;
    struct inside_wait inside;
    struct approval_wait approval;
    struct refresh_wait refresh;
    struct upload_filter filter;
    struct reply reply;
    struct patterns patterns; /* empty unless the destination has a secret */
    struct scrubber scrubber;
    struct decoder decoder; /* for a compressed reply that must be scrubbed */
    size_t decoded_ahead;   /* how much was used of the bytes that libcurl will offer again after a pause */
    int64_t deadline;

    struct buffer upload, download;
    size_t upload_position;
    bool upload_is_whole; /* the client has sent all of it */
    bool upload_was_cut;  /* its start is no longer held, so it cannot be sent again */
    bool is_over;         /* upstream takes and gives no more */

    /* Not 0: the exchange failed with this status, and route.explanation says why. */
    unsigned failure;

    /* The client's side. */
    struct MHD_Connection *connection;
    bool is_begun, is_suspended;
    bool knows_chunks; /* false for HTTP/1.0 */
    LIST_ENTRY(exchange) others;

    /* The server's side. */
    bool is_inside;    /* the server is in the sandbox, so nothing is metered */
    int inside_socket; /* the connection to it until libcurl takes it, or -1 */
    CURL *transfer;
    void (*connected)(struct exchange *exchange); /* takes over the connection of a WebSocket request */
    struct websocket *websocket;                  /* NULL until then */
    struct curl_slist *header_lines, *addresses;
    bool is_paused;
    bool has_new_connection;
    bool found_closed; /* the kept connection that libcurl chose was closed already, and nothing was sent on it */
    bool was_sent;     /* the server may have acted on the request */
    char problem[CURL_ERROR_SIZE];
};

int connection_socket(struct MHD_Connection *connection);
/* Pauses the client's connection until exchange_wake. */
void exchange_suspend(struct exchange *exchange);
void exchange_wake(struct exchange *exchange);
/* libmicrohttpd runs only when work has been noted for it, and never from inside a libcurl callback. */
void exchanges_note_work(void);
bool exchanges_have_work(void);
void exchanges_run(struct MHD_Daemon *http);
/* The first failure wins. */
void exchange_fail(struct exchange *exchange, unsigned status, const char *format, ...) PRINTF_LIKE(3);
