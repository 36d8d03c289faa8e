/*
 * inotify for one guard. A user may have only 128 instances by default, so the guards of a process can share one, which
 * the event loop reads. A blocking one-shot run has its own, and so needs no thread.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#include <stdint.h>
#include <sys/types.h>

struct watcher {
    int fd;          /* readable when there are events */
    struct hub *hub; /* NULL if fd is an inotify instance of its own */

    struct arena arena;
    struct LIST_OF(int) numbers;
    struct buffer queue;
    bool has_overflowed;
    struct watcher *next;
};

/* The watcher must not move, and watcher_close follows in any case. Sets errno when it fails. */
bool watcher_open(struct watcher *watcher, bool is_shared);
/* As inotify_add_watch with IN_MASK_ADD. A shared watcher also gets what others ask of the same folder. */
int watcher_add(struct watcher *watcher, const char *path, uint32_t events);
/* As a read of an inotify descriptor that does not block. */
ssize_t watcher_read(struct watcher *watcher, char *bytes, size_t size);
void watcher_close(struct watcher *watcher);
