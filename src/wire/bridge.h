/*
 * The stream link. A bridge at each end of one byte stream carries the link's frames, whatever their type. Each
 * descriptor that travels with a frame becomes a channel, and is made anew on the far side as one of the same kind.
 * A channel has its own window of credit, so one that is not read stalls no other.
 */
#pragma once

#include "base/buffer.h"

#include <sys/types.h>

/* The byte stream. Neither function blocks. */
struct carrier {
    int in, out; /* for poll */
    void *context;
    /* Appends what has arrived, at most about 1 MiB. Returns 1 if more may be waiting, 0 if not, -1 at the end. */
    int (*receive)(void *context, struct buffer *arrived);
    /* How many bytes it took, or -1 at the end. */
    ssize_t (*send)(void *context, const char *bytes, size_t length);
};

/*
 * Runs until the link or the stream ends, and then shuts the link down. The thread must have SIGPIPE blocked.
 * On the manager's side, folder is one that only the user can enter, for listening sockets. In the sandbox it is -1.
 */
void bridge_run(int link, const struct carrier *carrier, int folder);
/* The parts of bridge_run, for cordon-init, whose bridge changes threads and lasts as long as the process. */
struct bridge *bridge_new(int link, const struct carrier *carrier, int folder);
/* Waits for something to carry, and carries it. False once the link or the stream has ended. */
bool bridge_step(struct bridge *bridge);
