/* The manager's end of the stream link: a container's attach stream, and the thread that bridges it. */
#pragma once

#include "backend/docker/engine.h"
#include "wire/bridge.h"

#include <pthread.h>

#define ATTACH_HEADER_SIZE 8

/* It starts zeroed, and must not move. */
struct attach {
    const struct libcurl *curl;
    CURLM *transfers;
    CURL *handle;
    struct dial dial;
    struct carrier carrier;
    /* The engine's own framing, which tells stdout from stderr. */
    unsigned char header[ATTACH_HEADER_SIZE];
    size_t header_length, left;
    char stderr_tail[256]; /* the start of cordon-init's stderr; to be read only after attach_close */
    bool is_running;
    pthread_t thread;
    int link, folder;
};

bool attach_open(struct attach *attach, struct engine *engine, const char *container, cordon_error **error);
/* Starts the bridge, and returns the link; or -1. Only the user can enter folder. */
int attach_bridge(struct attach *attach, const char *folder, cordon_error **error);
/* Ends the stream, and with it the container. */
void attach_close(struct attach *attach);
