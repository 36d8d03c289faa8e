#include "base/interrupt.h"

#include "base/scope.h"

#include <stddef.h>
#include <sys/signalfd.h>

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};

void interrupt_defer(sigset_t *deferred)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sigemptyset(deferred);
    for (size_t i = 0; i < COUNT_OF(interrupts); i++) {
        struct sigaction action;
        if (sigaction(interrupts[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL &&
            !sigismember(&blocked, interrupts[i]))
            sigaddset(deferred, interrupts[i]);
    }
    pthread_sigmask(SIG_BLOCK, deferred, NULL);
}

bool interrupt_is_pending(const sigset_t *deferred)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(interrupts); i++)
        if (sigismember(deferred, interrupts[i]) && sigismember(&pending, interrupts[i]))
            return true;
    return false;
}

void interrupt_allow(const sigset_t *deferred)
{
    pthread_sigmask(SIG_UNBLOCK, deferred, NULL);
}

int interrupt_watch(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(interrupts); i++)
        sigaddset(&signals, interrupts[i]);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}
