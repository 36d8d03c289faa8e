#include "init/notifications.h"

#include "init/attributes.h"
#include "init/low_ports.h"
#include "init/nested.h"
#include "init/proc_text.h"

#include <linux/audit.h>
#include <linux/net.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* A refusal further below its exec helper than this is not noted. */
#define ANCESTOR_LIMIT 128

struct refusals *notifications_share(struct init *init, size_t slot)
{
    if (!init->helper_refusals && init->filter.listener >= 0) {
        void *shared = mmap(NULL, HELPER_LIMIT * sizeof(struct refusals), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        init->helper_refusals = shared == MAP_FAILED ? NULL : shared;
    }
    return init->helper_refusals ? &init->helper_refusals[slot] : NULL;
}

/* An exec helper is a subreaper, so it is an ancestor of all that its command started. */
static struct refusals *refusals_of(struct init *init, pid_t pid)
{
    for (int i = 0; init->helper_refusals && pid > 1 && i < ANCESTOR_LIMIT; i++) {
        char folder[32];
        char status[PROC_TEXT_SIZE];
        text_format(folder, sizeof folder, "/proc/%d", pid);
        proc_read(AT_FDCWD, folder, "status", status);
        pid = (pid_t)proc_number(status, "\nPPid:");
        for (size_t slot = 0; pid > 1 && slot < HELPER_LIMIT; slot++)
            if (init->helpers[slot] == pid)
                return &init->helper_refusals[slot];
    }
    return init->refusals;
}

static void note(struct init *init, const struct stopped_call *call, enum wall wall, uint64_t detail)
{
    struct refusals *refusals = refusals_of(init, (pid_t)call->request.pid);
    if (refusals)
        refusals->last[wall] = (uint16_t)((uint8_t)detail + 1);
}

static int give_descriptor(const struct stopped_call *call, int fd, int type)
{
    struct seccomp_notif_addfd gift = {
        .id = call->request.id, .srcfd = (uint32_t)fd, .newfd_flags = type & SOCK_CLOEXEC ? O_CLOEXEC : 0};
    return ioctl_unsigned(call->filter->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
}

/* The same test as the filter's. It must not be wider, or PID 1's own call would be stopped. */
static bool is_usual_socket(int family, int protocol)
{
    if (family == AF_NETLINK)
        return protocol == NETLINK_ROUTE || protocol == NETLINK_SOCK_DIAG || protocol == NETLINK_KOBJECT_UEVENT;
    return family == AF_UNIX || family == AF_INET || family == AF_INET6;
}

static bool is_supplied(const struct init *init, int family)
{
    return init->filter.pod_wall == POD_WALL_SOCKETS && (family == AF_INET || family == AF_INET6);
}

/* Only a TCP socket over IPv4 stays on the device that it is bound to, whatever its holder does. */
static int supply_socket(struct init *init, struct stopped_call *call, int family, int type, int protocol)
{
    if (family != AF_INET || (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) != SOCK_STREAM ||
        (protocol != 0 && protocol != IPPROTO_TCP)) {
        note(init, call, WALL_POD_SOCKET, 0);
        return family == AF_INET ? EPROTONOSUPPORT : EAFNOSUPPORT;
    }
    auto_close int fd = filter_socket(&init->filter, AF_INET, type, IPPROTO_TCP);
    return fd < 0 || (call->result = give_descriptor(call, fd, type)) < 0 ? errno : 0;
}

/* A thread cannot leave its network namespace while it waits. */
static bool has_own_network(const struct stopped_call *call)
{
    char path[64];
    struct stat theirs;
    struct stat own;
    text_format(path, sizeof path, "/proc/%u/ns/net", call->request.pid);
    return call->filter->kind != FILTER_USUAL && stat(path, &theirs) == 0 && stat("/proc/self/ns/net", &own) == 0 &&
           theirs.st_ino != own.st_ino && stopped_call_is_waiting(call);
}

static int answer_socket(struct init *init, struct stopped_call *call)
{
    const __u64 *given = call->request.data.args;
    if (!is_supplied(init, (int)given[0]))
        return ANSWER_REFUSED;
    if (text_equal(call->rule->name, "socketpair"))
        return EOPNOTSUPP;
    /* A socket of the pod's would lead out of a sandbox that the command has made. */
    if (has_own_network(call))
        return ANSWER_CONTINUE;
    return supply_socket(init, call, (int)given[0], (int)given[1], (int)given[2]);
}

/* socketcall, of 32-bit x86, keeps the family in memory. So PID 1 makes the socket, from its own copy of that. */
static int make_socket(struct init *init, struct stopped_call *call)
{
    struct {
        int32_t family, type, protocol;
        uint32_t pair;
    } given = {0};
    bool is_pair = call->request.data.args[0] == SYS_SOCKETPAIR;
    if (!stopped_call_read(call, call->request.data.args[1], &given, sizeof given - (is_pair ? 0 : sizeof given.pair)))
        return errno;
    if (!is_usual_socket(given.family, given.protocol)) {
        note(init, call, WALL_SOCKET, (uint32_t)given.family);
        return EAFNOSUPPORT;
    }
    if (is_supplied(init, given.family))
        return is_pair ? EOPNOTSUPP : supply_socket(init, call, given.family, given.type, given.protocol);
    if (!is_pair) {
        auto_close int fd = socket(given.family, given.type | SOCK_CLOEXEC, given.protocol);
        return fd < 0 || (call->result = give_descriptor(call, fd, given.type)) < 0 ? errno : 0;
    }
    int ends[2];
    if (socketpair(given.family, given.type | SOCK_CLOEXEC, given.protocol, ends) != 0)
        return errno;
    auto_close int first = ends[0];
    auto_close int second = ends[1];
    bool is_given = (ends[0] = give_descriptor(call, first, given.type)) >= 0 &&
                    (ends[1] = give_descriptor(call, second, given.type)) >= 0 &&
                    stopped_call_write(call, given.pair, ends, sizeof ends);
    return is_given ? 0 : errno;
}

static int apply_rule(struct init *init, struct stopped_call *call)
{
    switch (call->rule->test) {
    case TEST_CHMOD:
        return attributes_set_mode(call);
    case TEST_ACL:
        return attributes_set_extended(call);
    case TEST_CHOWN:
        return attributes_set_owner(call);
    case TEST_NEW_MOUNT:
        return init->filter.kind == FILTER_NESTED ? nested_mount(init, call) : ANSWER_REFUSED;
    case TEST_UNLINK:
        return nested_unlink(call);
    case TEST_RENAME:
        return nested_rename(call);
    case TEST_SOCKET:
        return answer_socket(init, call);
    case TEST_BIND:
        return low_ports_answer(call);
    case TEST_SOCKETCALL:
        return make_socket(init, call);
    default:
        return ANSWER_REFUSED;
    }
}

static int answer_to(struct init *init, struct stopped_call *call)
{
    const struct filter_rule *rule = call->rule;
    if (!rule) {
        /* Every call of such a program would fail, even exit. */
        note(init, call, WALL_ABI, 0);
        kill((pid_t)call->request.pid, SIGSYS);
        return ENOSYS;
    }
    int answer = apply_rule(init, call);
    if (answer == ANSWER_UNSEEN && rule->test == TEST_BIND) {
        note(init, call, WALL_POD_PORT, 0);
        return ANSWER_CONTINUE;
    }
    if (answer == ANSWER_UNSEEN || answer == ANSWER_IN_PROC) {
        note(init, call, answer == ANSWER_UNSEEN ? WALL_POD_UNDUMPABLE : WALL_POD_PROC, 0);
        return EPERM;
    }
    if (answer != ANSWER_REFUSED)
        return answer;
    note(init, call, rule->wall,
         rule->wall == WALL_SOCKET ? call->request.data.args[0] : (uint64_t)(rule - filter_rules));
    return rule->error;
}

void notifications_answer(struct init *init)
{
    struct stopped_call call = {.filter = &init->filter, .has_many_ids = init->users.has_many_ids};
    if (ioctl_unsigned(init->filter.listener, SECCOMP_IOCTL_NOTIF_RECV, &call.request) != 0)
        return;
    struct seccomp_data *data = &call.request.data;
    for (size_t i = 0; !(data->arch & __AUDIT_ARCH_64BIT) && i < COUNT_OF(data->args); i++)
        data->args[i] &= UINT32_MAX;
    int rule = filter_rule_of(data);
    call.rule = rule < 0 ? NULL : &filter_rules[rule];

    int answer = answer_to(init, &call);
    if (answer == ANSWER_LATER)
        return;
    struct seccomp_notif_resp response = {.id = call.request.id};
    if (answer == ANSWER_CONTINUE)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (answer == 0)
        response.val = call.result;
    else
        response.error = -answer;
    /* It fails only if the caller has gone. */
    ioctl_unsigned(init->filter.listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}
