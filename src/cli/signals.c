#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

static _Atomic(cordon_request *) target;
static atomic_int interrupts;

static void forward(int number)
{
    cordon_request *request = target;
    if (!request)
        return;
    if (number == SIGINT && interrupts++ > 0)
        cordon_request_cancel(request);
    else
        cordon_request_signal(request, number);
}

void forward_signals_to(cordon_request *request)
{
    target = request;
    for (size_t i = 0; request && i < COUNT_OF(forwarded); i++) {
        struct sigaction before;
        sigaction(forwarded[i], &(struct sigaction){.sa_handler = forward}, &before);
        /* As under nohup. */
        if (forwarded[i] == SIGHUP && before.sa_handler == SIG_IGN)
            sigaction(SIGHUP, &before, NULL);
    }
}

static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};

static int stop_fd = -1;
static volatile sig_atomic_t stopped_by;

static void stop(int number)
{
    int saved = errno;
    stopped_by = number;
    eventfd_write(stop_fd, 1);
    errno = saved;
}

int watch_stop_signals(void)
{
    stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (stop_fd < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        sigaction(stopping[i], &(struct sigaction){.sa_handler = stop, .sa_flags = (int)SA_RESETHAND}, NULL);
    /* Whoever read stderr may have gone, and the sandboxes must still be cleaned up. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    return stop_fd;
}

int stop_signal(void)
{
    return stopped_by;
}
