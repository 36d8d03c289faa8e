/* Keeps a write to a closed pipe from killing the host program, whose signal handlers the library leaves alone. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

struct sigpipe_mask {
    sigset_t sigpipe;
    bool was_blocked;
};

/* Blocks SIGPIPE in this thread, so that such a write fails with EPIPE. */
static inline struct sigpipe_mask sigpipe_block(void)
{
    struct sigpipe_mask mask;
    sigset_t before;
    sigemptyset(&mask.sigpipe);
    sigaddset(&mask.sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &mask.sigpipe, &before);
    mask.was_blocked = sigismember(&before, SIGPIPE);
    return mask;
}

/* Discards a pending SIGPIPE and unblocks it, unless the caller had blocked it itself. Keeps errno. */
static inline void sigpipe_restore(struct sigpipe_mask *mask)
{
    if (mask->was_blocked)
        return;
    int saved = errno;
    while (sigtimedwait(&mask->sigpipe, NULL, &(struct timespec){0}) > 0)
        continue;
    pthread_sigmask(SIG_UNBLOCK, &mask->sigpipe, NULL);
    errno = saved;
}

#define auto_sigpipe __attribute__((cleanup(sigpipe_restore), unused))
