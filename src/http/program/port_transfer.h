/* One request to a port inside and its reply, both streamed. libcurl writes the one and reads the other. */
#pragma once

#include "base/libcurl.h"
#include "http/program/port_heads.h"

/* Starts zeroed, and must not move. */
struct port_transfer {
    struct http_request *request;
    const struct libcurl *curl;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *lines;
    struct fd_watch watch;
    struct timer timeout, wake;
    struct port_reply reply;
    uint64_t reply_size;
    int paused;      /* CURLPAUSE_ bits */
    int curl_socket; /* libcurl's copy of the watched one */
    bool has_replied;
};

/* It answers the request, whatever happens. The socket stays the caller's, and open until port_transfer_close. */
void port_transfer_start(struct port_transfer *transfer, struct http_request *request, int socket);
/* For the request's on_body and on_drain. */
void port_transfer_wake(struct port_transfer *transfer);
/* A reply that is not whole by now is cut off, or becomes a 502 with this message. Harmless if none has started. */
void port_transfer_close(struct port_transfer *transfer, const char *problem);
