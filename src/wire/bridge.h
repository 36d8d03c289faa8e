/*
 * The stream link. A bridge at each end of one byte stream carries the link's frames, whatever their type. Each
 * descriptor that travels with a frame becomes a channel, and is made anew on the far side as one of the same kind.
 * A channel has its own window of credit, so one that is not read stalls no other.
 */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"

#include <sys/types.h>

/* cordon-init pod [SECONDS] is PID 1 of a pod. Its link runs on the streams of an exec of cordon-init relay. */
#define INIT_MODE_POD "pod"
#define INIT_MODE_RELAY "relay"
#define POD_PATIENCE (300 * SECOND)   /* unless SECONDS is given: how long a pod waits for a silent caller */
#define CALLER_PATIENCE (60 * SECOND) /* how long a caller waits for a silent pod */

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
/* The same for the link to a pod, which needs heartbeats. True if it ended because the pod fell silent. */
bool bridge_run_watched(int link, const struct carrier *carrier, int folder);
/* The parts of bridge_run, for cordon-init, whose bridge changes threads and lasts as long as the process. */
struct bridge *bridge_new(int link, const struct carrier *carrier, int folder);
/* From now on it sends heartbeats, and ends when nothing has arrived for this long. */
void bridge_keep_watch(struct bridge *bridge, int64_t patience);
/* Waits for something to carry, and carries it. False once the link or the stream has ended. */
bool bridge_step(struct bridge *bridge);
