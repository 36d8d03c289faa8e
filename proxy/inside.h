/* Connections to servers inside the sandbox, which the manager makes on the proxy's behalf. */
#pragma once

#include "policy/match.h"
#include "wire/frame.h"

#include <sys/queue.h>

#define INSIDE_LOOPBACK ((struct address){{[10] = 0xff, 0xff, 127, 0, 0, 1}})

struct inside_wait {
    /* Set by the caller. It owns fd, which is -1 if no server took the connection. */
    void (*connected)(void *context, int fd);
    void *context;
    bool is_ssh_agent; /* the caller's SSH agent is meant, and no server inside */

    struct destination destination;
    uint32_t id; /* 0 unless it is waiting */
    TAILQ_ENTRY(inside_wait) others;
};

/* Whether the name means the sandbox itself: localhost, a name below it, or the sandbox's host name. */
bool inside_has_name(const char *name);
/* Whether the destination is on the sandbox's own loopback, and no rule leads it to the host. */
bool inside_is_meant(const struct network_policy *policy, const struct destination *destination);
/* Calls connected later, from the loop. A name stands for 127.0.0.1, and then ::1. */
void inside_connect(struct inside_wait *wait, const struct destination *destination);
void inside_cancel(struct inside_wait *wait);
/*
 * For the proxy's end of any connection within the sandbox. Loopback has no congestion, so the pacing of a machine's
 * default algorithm, such as BBR, only costs timers there. Any user may choose Reno. A Unix socket is left as it is.
 */
void inside_tune(int fd);
/* Takes PROXY_CONNECTED. */
bool inside_join(struct frame *frame);
