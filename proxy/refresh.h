/*
 * Secrets whose values change. A request that needs one whose time is up makes the proxy ask the manager, and waits
 * briefly for the answer. No timer runs between requests.
 */
#pragma once

#include "proxy/message.h"
#include "proxy/scrub.h"
#include "proxy/settings.h"

#include <sys/queue.h>

struct refresh_wait {
    /* Set by the caller. */
    void (*resume)(void *context);
    void *context;

    uint64_t awaited; /* a bit for each secret */
    bool has_waited;
    LIST_ENTRY(refresh_wait) others;
};

/* changed gets the patterns of each new value. */
void refresh_start(const struct credentials *credentials, void (*changed)(const struct patterns *patterns));
/* Takes PROXY_SECRET_SOURCE. False if it is malformed. */
bool refresh_take_source(struct frame *frame);
/* False if the request can go now. Otherwise resume is called later, from the loop. A request waits only once. */
bool refresh_await(struct refresh_wait *wait, const struct request *request);
void refresh_cancel(struct refresh_wait *wait);
/* Lets the requests that have waited too long go with the old value. */
void refresh_expire(int64_t now);
/* Adds the patterns of the latest values. They last until refresh_collect. */
void refresh_add_patterns(struct arena *arena, struct patterns *patterns);
/* Frees older values. Call it when no exchange is open. */
void refresh_collect(void);
