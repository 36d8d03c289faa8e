/* Folds a set of descriptors and a deadline into one descriptor, which is readable when poll on the set would return.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define POLLER_LIMIT 8

struct poller {
    int fd;
    int timer; /* made when first needed */
    int armed[POLLER_LIMIT];
    size_t count;
};

#define NO_POLLER ((struct poller){.fd = -1, .timer = -1})

/* These two set errno when they return false. */
bool poller_open(struct poller *poller);
/* Replaces the set, which has at most POLLER_LIMIT entries. Negative descriptors are passed over. */
bool poller_arm(struct poller *poller, const struct pollfd *awaited, size_t count, int64_t deadline);
/* Empties the set. Call it before a member is closed, since epoll keeps a file for as long as any copy is open. */
void poller_disarm(struct poller *poller);
void poller_close(struct poller *poller);
