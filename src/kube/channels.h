/* Reads an exec's WebSocket, whose every message starts with the number of a channel (v4.channel.k8s.io). Pure. */
#pragma once

#include "base/websocket.h"
#include "kube/types.h"

/* It starts zeroed. */
struct kube_channels {
    struct websocket_reader reader;
    bool awaits_number;
    unsigned char number;
    char status[4096], ping[WEBSOCKET_CONTROL_LIMIT];
    size_t status_length, ping_length, stderr_length;
    bool owes_pong; /* with ping as its payload */
    bool is_in_ping;
};

/* Appends stdout to out, and notes stderr and the ending in exec. False at a close frame or a malformed one. */
bool kube_channels_feed(struct kube_channels *channels, const char *bytes, size_t length, struct buffer *out,
                        struct kube_exec *exec);
