#include "init/low_ports.h"

#include "base/scope.h"
#include "init/proc_text.h"

#include <netinet/in.h>
#include <sys/syscall.h>

int low_ports_bind(const struct filter *filter, int fd, const void *address, socklen_t size)
{
    return (int)syscall(SYS_bind, (long)fd, address, (long)size, 0L, 0L, filter->key);
}

/* The call may be any thread's, and a pidfd names a process. */
static int copy_descriptor(const struct stopped_call *call, int fd)
{
    char folder[32];
    char status[PROC_TEXT_SIZE];
    text_format(folder, sizeof folder, "/proc/%u", call->request.pid);
    proc_read(AT_FDCWD, folder, "status", status);
    auto_close int process = (int)syscall(SYS_pidfd_open, (pid_t)proc_number(status, "\nTgid:"), 0);
    return process >= 0 && stopped_call_is_waiting(call) ? (int)syscall(SYS_pidfd_getfd, process, fd, 0) : -1;
}

/* The kernel gives the caller nothing that it should not have, so whatever PID 1 does not take up goes on to it. */
int low_ports_answer(const struct stopped_call *call)
{
    const __u64 *given = call->request.data.args;
    union {
        struct sockaddr_storage any;
        struct sockaddr_in v4; /* an IPv6 address has its port in the same place */
    } address = {0};
    socklen_t size = (socklen_t)given[2];
    if (size > sizeof address)
        return ANSWER_CONTINUE;
    if (!stopped_call_read(call, given[1], &address, size))
        return errno == EPERM ? ANSWER_UNSEEN : ANSWER_CONTINUE;
    int family = address.any.ss_family;
    uint16_t port = ntohs(address.v4.sin_port);
    if ((family != AF_INET && family != AF_INET6) || port == 0 || port >= IPPORT_RESERVED)
        return ANSWER_CONTINUE;
    auto_close int fd = copy_descriptor(call, (int)given[0]);
    if (fd < 0)
        return errno == EBADF ? ANSWER_CONTINUE : ANSWER_UNSEEN;
    return low_ports_bind(call->filter, fd, &address, size) == 0 ? 0 : errno;
}
