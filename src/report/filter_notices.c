#include "report/filter_notices.h"

#include "wire/filter.h"

#include <string.h>
#include <sys/socket.h>

#define NO_FLAG "; no flag allows that"

static const char *const refused_things[WALL_COUNT] = {
    [WALL_SETUID] = "to make a file setuid or setgid, which would be live on the host; leave those bits out",
    [WALL_ABI] = "to run a program built for another ABI, such as x32 or 32-bit Arm; use a 64-bit build",
    [WALL_TERMINAL] = "to type into a terminal with TIOCSTI or TIOCLINUX" NO_FLAG,
    [WALL_PID_1] = "to trace or change PID 1, which is cordon's own process" NO_FLAG,
    [WALL_LISTENER] = "a second seccomp listener, since cordon holds the only one" NO_FLAG,
    [WALL_IO_URING] = "io_uring; have the program use ordinary reads and writes",
    [WALL_POD_SOCKET] = ("a UDP or IPv6 socket, since this pod's wall leaves only TCP over IPv4; use 127.0.0.1 and the "
                         "proxy variables, or let the pod make user namespaces"),
    [WALL_POD_PROC] = "to change a mode or an owner in /proc, which the whole node shares" NO_FLAG,
    [WALL_POD_UNDUMPABLE] = ("chmod or chown to an undumpable process of root's, since a pod cannot check its file; "
                             "run that program as another user"),
    [WALL_POD_PORT] = "a port below 1024 to a process that this pod cannot inspect; listen on a higher one",
};

static const char *family_name(struct arena *arena, unsigned family)
{
    static const char *const names[] = {
        [AF_PACKET] = "AF_PACKET", [AF_ALG] = "AF_ALG", [AF_VSOCK] = "AF_VSOCK", [AF_BLUETOOTH] = "AF_BLUETOOTH",
        [AF_CAN] = "AF_CAN",       [AF_RDS] = "AF_RDS", [AF_TIPC] = "AF_TIPC",   [AF_KEY] = "AF_KEY",
    };
    return family < COUNT_OF(names) && names[family] ? names[family] : arena_format(arena, "%u", family);
}

/* How programs word a refused socket, and how those with musl word a look-up, for which it needs UDP. */
static bool complains_of_sockets(const struct capture *errors)
{
    static const char *const words[] = {"not supported", "NOSUPPORT", "bad address", "EAI_", "resol", "System error"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (capture_mentions(errors, words[i]))
            return true;
    return false;
}

static void name_wall(struct report *report, enum wall wall, unsigned detail)
{
    const struct log *log = report->log;
    if (wall == WALL_NAMESPACE)
        report_suggest(report,
                       "the sandbox refused to make or enter a namespace; --allow-namespaces allows user "
                       "namespaces and others inside them, and --allow-nested also the mounts that bubblewrap makes");
    else if (wall == WALL_MOUNT && report->policy->allow_nested)
        log_notice(log, "the sandbox refused a file system that is not tmpfs, proc, devpts, mqueue or sysfs" NO_FLAG);
    else if (wall == WALL_MOUNT)
        report_suggest(report, "the sandbox refused a mount; --allow-nested lets a program make its own sandbox");
    else if (wall == WALL_SOCKET && detail == AF_NETLINK)
        log_notice(log, "the sandbox refused a netlink socket that is not for routes, sockets or devices" NO_FLAG);
    else if (wall == WALL_SOCKET)
        log_notice(log, "the sandbox refused a socket of the family %s" NO_FLAG, family_name(&report->arena, detail));
    else if (refused_things[wall])
        log_notice(log, "the sandbox refused %s", refused_things[wall]);
    else if (detail < COUNT_OF(filter_rules))
        log_notice(log, "the sandbox refused the system call %s" NO_FLAG, filter_rules[detail].name);
}

void filter_notices_log(struct report *report, struct refusals met, const struct capture *errors)
{
    if ((report->outcome != OUTCOME_EXITED && report->outcome != OUTCOME_SIGNALED) || report->exit_code == 0)
        return;
    /* Node tries io_uring at every start and does without it, so that refusal alone explains no failure. */
    if (!capture_mentions(errors, "io_uring"))
        met.last[WALL_IO_URING] = 0;
    /* Likewise, many programs try IPv6 first. */
    if (!complains_of_sockets(errors))
        met.last[WALL_POD_SOCKET] = 0;
    /* PID 1 could not see which port it was. */
    if (!capture_mentions(errors, "ermission denied") && !capture_mentions(errors, "EACCES"))
        met.last[WALL_POD_PORT] = 0;
    for (enum wall wall = 0; wall < WALL_COUNT; wall++)
        if (met.last[wall])
            name_wall(report, wall, met.last[wall] - 1U);
}
