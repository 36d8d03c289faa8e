/*
 * The values of one sandbox's secrets, on their way to cordon-proxy. A secret that is refreshed has a socket to the
 * proxy and a thread that sleeps on it, so that a slow command holds up nothing else.
 */
#pragma once

#include "network/secret_value.h"

#include <pthread.h>

struct secret_supply {
    struct secret_source source;
    struct secret_value first; /* until the proxy has it */
    bool has_thread;
    pthread_t thread;
    int socket;
};

struct secret_supplies LIST_OF(struct secret_supply);

/* Whether every secret has a usable value, or a command that may run. It runs none. */
bool secrets_check(const struct policy *policy, cordon_error **error);
/* Reads each first value. */
bool secrets_open(struct arena *arena, const struct plan *plan, int cancel_fd, struct secret_supplies *supplies,
                  cordon_error **error);
/* After PROXY_CONFIGURE: wipes the first values, and sends PROXY_SECRET_SOURCE for each secret that is refreshed. */
bool secrets_serve(struct secret_supplies *supplies, int control, int64_t deadline, cordon_error **error);
/* Ends the threads, and any command that is still running. */
void secrets_close(struct secret_supplies *supplies);
