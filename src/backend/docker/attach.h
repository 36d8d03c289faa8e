/* The manager's end of the stream link: a container's attach stream, and the thread that bridges it. */
#pragma once

#include "engine/engine.h"
#include "wire/bridge.h"

#include <pthread.h>

/* The engine sends stdout and stderr in frames: the stream's number, three zeros, a big-endian length, the bytes. */
struct demux {
    unsigned char header[8];
    size_t header_length, left;
};

/* It starts zeroed, and must not move. */
struct attach {
    const struct libcurl *curl;
    CURLM *transfers;
    CURL *handle;
    struct dial dial;
    struct carrier carrier;
    struct demux demux;
    char stderr_tail[256]; /* the start of cordon-init's stderr; to be read only after attach_close */
    bool is_running;
    pthread_t thread;
    int link, folder;
};

/* Appends stdout to out, if there is one, and as much of the rest as fits to text. demux starts zeroed. */
void attach_demux(struct demux *demux, const char *bytes, size_t length, struct buffer *out, char *text, size_t size);
bool attach_open(struct attach *attach, struct engine *engine, const char *container, cordon_error **error);
/* Starts the bridge, and returns the link; or -1. Only the user can enter folder. */
int attach_bridge(struct attach *attach, const char *folder, cordon_error **error);
/* Ends the stream, and with it the container. */
void attach_close(struct attach *attach);
