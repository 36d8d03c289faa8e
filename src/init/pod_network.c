#include "init/pod_network.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "init/identity.h"
#include "init/loopback.h"
#include "init/notifications.h"

#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define CHECK_TIMEOUT (20 * SECOND)
#define OWN_NAMESPACE "/proc/self/ns/net"
#define ALLOW_NAMESPACES "run without root inside, where pods may make user namespaces"

/* The exit status of the child that tries the sockets. */
enum flaw {
    FLAW_NONE,
    FLAW_OTHER_KIND,
    FLAW_NOT_BOUND,
    FLAW_UNBINDS,
    FLAW_IO_URING,
    FLAW_UNKNOWN
};

static const char *const flaws[] = {
    [FLAW_OTHER_KIND] = "a command could make a UDP or IPv6 socket",
    [FLAW_NOT_BOUND] = "a command cannot be handed a socket that is bound to the loopback device",
    [FLAW_UNBINDS] = "a command could take a socket off the loopback device",
    [FLAW_IO_URING] = "a command could use io_uring",
    [FLAW_UNKNOWN] = "its check did not finish",
};

static int exit_status_of(pid_t child)
{
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* PID 1 keeps the capability for low ports (see low_ports.h), and a command loses it at exec. */
static bool enter_namespaces(cordon_error **error)
{
    /* Only a dumpable process can write its own maps. */
    bool was_dumpable = prctl(PR_GET_DUMPABLE) == 1;
    prctl(PR_SET_DUMPABLE, 1);
    if (!identity_enter_own_namespace(geteuid(), getegid(), error))
        return false;
    prctl(PR_SET_DUMPABLE, was_dumpable);
    if (unshare(CLONE_NEWNET) != 0 || !loopback_set_up())
        return fail_errno(error, "cannot make a network namespace");
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    return user_set_capabilities(1U << CAP_NET_BIND_SERVICE, 1U << CAP_NET_BIND_SERVICE) ||
           fail_errno(error, "cannot drop capabilities");
}

/* A child goes first, since there is no way back from a user namespace in which AppArmor then refuses everything. */
static bool may_enter_namespaces(void)
{
    /* Root inside needs the pod's other ids, which such a namespace would lack. */
    if (geteuid() == 0)
        return false;
    pid_t child = fork();
    if (child == 0)
        _exit(!enter_namespaces(NULL));
    return exit_status_of(child) == 0;
}

bool pod_network_enter(struct init *init, cordon_error **error)
{
    init->filter.pod_wall = POD_WALL_SOCKETS;
    struct stat before;
    struct stat after;
    if (stat(OWN_NAMESPACE, &before) != 0 || !may_enter_namespaces())
        return true;
    if (!enter_namespaces(error))
        return false;
    if (stat(OWN_NAMESPACE, &after) != 0 || after.st_ino == before.st_ino)
        return fail(error, ERROR_UNSUPPORTED, "cannot build the network wall: the network is still the pod's");
    init->filter.pod_wall = POD_WALL_NAMESPACE;
    return true;
}

/* The C library's socket could pass on the filter's key, left over in a register. */
static int socket_without_key(int family, int type)
{
    return (int)syscall(SYS_socket, (long)family, (long)type, 0L, 0L, 0L, 0L);
}

static enum flaw try_sockets(void)
{
    if (socket_without_key(AF_INET, SOCK_DGRAM) >= 0 || socket_without_key(AF_INET6, SOCK_STREAM) >= 0)
        return FLAW_OTHER_KIND;
    char device[IFNAMSIZ] = "";
    int fd = socket_without_key(AF_INET, SOCK_STREAM);
    if (getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){sizeof device}) != 0 ||
        !text_equal(device, LOOPBACK_DEVICE))
        return FLAW_NOT_BOUND;
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0) == 0)
        return FLAW_UNBINDS;
    return syscall(SYS_io_uring_setup, 0L, NULL) < 0 && errno == ENOSYS ? FLAW_NONE : FLAW_IO_URING;
}

/* The child has all of PID 1's capabilities, and no command has more. */
static enum flaw find_flaw(struct init *init)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FLAW_UNKNOWN;
    auto_close int ended = ends[0];
    pid_t child = fork();
    if (child == 0)
        _exit((int)try_sockets());
    close(ends[1]);
    struct pollfd watched[] = {{.fd = ended}, {.fd = init->filter.listener, .events = POLLIN}};
    int64_t deadline = deadline_in(CHECK_TIMEOUT);
    while (!watched[0].revents && poll(watched, COUNT_OF(watched), deadline_timeout(deadline)) > 0)
        if (watched[1].revents & POLLIN)
            notifications_answer(init);
    if (child > 0 && !watched[0].revents)
        kill(child, SIGKILL);
    *init->refusals = (struct refusals){0};
    int status = exit_status_of(child);
    return status >= 0 && status < FLAW_UNKNOWN ? (enum flaw)status : FLAW_UNKNOWN;
}

/* The kernel lists listeners first, as "0: ADDRESS:PORT ADDRESS:0000 0A". 0 if there is none, -1 if it will not say. */
static long first_listening_port(const char *table)
{
    char text[512] = "";
    auto_close int fd = open(table, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        return -1;
    char *peer = strstr(text, ":0000 0A ");
    if (!peer)
        return 0;
    *peer = '\0';
    const char *port = strrchr(text, ':');
    return port ? strtol(port + 1, NULL, 16) : -1;
}

/* The loopback device is the whole pod's. A mesh's proxy that listens there would carry a connection anywhere. */
static bool check_nobody_listens(cordon_error **error)
{
    long port = first_listening_port("/proc/self/net/tcp");
    if (port == 0 && access("/proc/self/net/tcp6", F_OK) == 0)
        port = first_listening_port("/proc/self/net/tcp6");
    if (port < 0)
        return fail_errno(error, "cannot build the network wall: cannot list the pod's listeners");
    return port == 0 ||
           fail_with_hint(error, ERROR_UNSUPPORTED, "keep sidecars and meshes out of the pod, or " ALLOW_NAMESPACES,
                          "cannot build the network wall: something else in the pod listens on port %ld, and a "
                          "command could reach it",
                          port);
}

bool pod_network_check(struct init *init, cordon_error **error)
{
    if (init->filter.pod_wall != POD_WALL_SOCKETS)
        return true;
    if (init->filter.listener < 0)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "choose another --runtime, or " ALLOW_NAMESPACES,
                              "cannot build the network wall: the pod allows neither a network namespace nor a "
                              "seccomp listener");
    enum flaw flaw = find_flaw(init);
    if (flaw != FLAW_NONE)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use a node with Linux 5.9 or later, or " ALLOW_NAMESPACES,
                              "cannot build the network wall: the pod allows no network namespace, and %s",
                              flaws[flaw]);
    return check_nobody_listens(error);
}
