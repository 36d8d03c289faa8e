#include "init/relay.h"

#include "base/clock.h"
#include "base/fd.h"
#include "wire/frame.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#define CONNECT_TIMEOUT (5 * SECOND)
#define CONNECT_INTERVAL_MILLISECONDS 5
#define HANDOVER_TIMEOUT (30 * SECOND)

/* An abstract name needs no writable folder. */
static const struct sockaddr_un address = {AF_UNIX, "\0cordon-relay"};
static pid_t relay;

pid_t relay_pid(void)
{
    return relay;
}

/* The containers of a pod share abstract names. A process of another container has no pid here, which gives 0. */
static pid_t peer_of(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() ? peer.pid : 0;
}

/* The exec may start before PID 1 listens. */
static bool reach_pid_1(int socket)
{
    int64_t deadline = deadline_in(CONNECT_TIMEOUT);
    while (connect(socket, (const struct sockaddr *)&address, sizeof address) != 0) {
        if ((errno != ECONNREFUSED && errno != EAGAIN) || clock_now() >= deadline)
            return false;
        poll(NULL, 0, CONNECT_INTERVAL_MILLISECONDS);
    }
    return peer_of(socket) == 1;
}

/* The relay is outside the sandbox's walls, so it keeps only the calls that it needs to close its files and sleep. */
static bool give_up_calls(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigsuspend, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}) == 0;
}

void relay_run(cordon_error **error)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    auto_close int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link < 0 || prctl(PR_SET_DUMPABLE, 0) != 0) {
        error_set_errno(error, "cannot prepare the relay");
        return;
    }
    if (!reach_pid_1(link)) {
        error_set(error, ERROR_UNAVAILABLE, "this pod takes no link: it has one already, or it is not a sandbox");
        return;
    }
    auto_frame struct frame streams = frame_new(0, 0);
    frame_add_fd(&streams, STDIN_FILENO);
    frame_add_fd(&streams, STDOUT_FILENO);
    frame_add_fd(&streams, STDERR_FILENO);
    if (!frame_send(link, &streams, deadline_in(HANDOVER_TIMEOUT)) || !give_up_calls()) {
        error_set_errno(error, "cannot hand over the exec's streams");
        return;
    }
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    close_fd(&link);
    for (;;)
        sigsuspend(&all);
}

/* The relay closes the socket last, so its end shows that the relay holds nothing and can do nothing. */
static bool take_streams(int link)
{
    int64_t deadline = deadline_in(HANDOVER_TIMEOUT);
    auto_frame struct frame streams = {0};
    char byte;
    if (!frame_receive(link, &streams, 1, deadline) || streams.fd_count != STDERR_FILENO + 1 ||
        !fd_wait(link, POLLIN, -1, deadline) || read(link, &byte, 1) != 0)
        return false;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(streams.fds[fd], fd) != fd)
            return false;
    return true;
}

bool relay_accept(int64_t deadline, cordon_error **error)
{
    auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (const struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 1))
        return fail_errno(error, "cannot listen for the caller");
    while (clock_now() < deadline && fd_wait(listener, POLLIN, -1, deadline)) {
        auto_close int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        relay = link < 0 ? 0 : peer_of(link);
        if (relay)
            return take_streams(link) || fail(error, ERROR_UNAVAILABLE, "the relay did not hand over its streams");
    }
    return fail(error, ERROR_UNAVAILABLE, "no caller came");
}
