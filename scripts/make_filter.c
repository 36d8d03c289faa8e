/*
 * Prints cordon-init's seccomp filters as C arrays. Compiling one takes longer than a whole native start, so it is
 * done at build time. The filter allows by default, and shuts off what builds do not need.
 */
#include "scripts/filter_output.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Newer than libseccomp's tables. Numbers from 424 on are the same on every architecture. */
enum {
    CALL_FCHMODAT2 = 452,
    CALL_OPEN_TREE_ATTR = 467,
};

static const int refused[] = {
    SCMP_SYS(acct),
    SCMP_SYS(add_key),
    SCMP_SYS(bpf),
    SCMP_SYS(delete_module),
    SCMP_SYS(finit_module),
    SCMP_SYS(init_module),
    SCMP_SYS(ioperm),
    SCMP_SYS(iopl),
    SCMP_SYS(kexec_file_load),
    SCMP_SYS(kexec_load),
    SCMP_SYS(keyctl),
    SCMP_SYS(open_by_handle_at),
    SCMP_SYS(perf_event_open),
    SCMP_SYS(quotactl),
    SCMP_SYS(reboot),
    SCMP_SYS(request_key),
    SCMP_SYS(swapoff),
    SCMP_SYS(swapon),
    SCMP_SYS(syslog),
    SCMP_SYS(userfaultfd),
    SCMP_SYS(mount),
    SCMP_SYS(umount2),
    SCMP_SYS(pivot_root),
    SCMP_SYS(fsopen),
    SCMP_SYS(fsconfig),
    SCMP_SYS(fsmount),
    SCMP_SYS(fspick),
    SCMP_SYS(move_mount),
    SCMP_SYS(open_tree),
    SCMP_SYS(mount_setattr),
    CALL_OPEN_TREE_ATTR,
};

/* These keep their arguments where a filter cannot see them. Programs fall back on older calls after ENOSYS. */
static const int absent[] = {SCMP_SYS(clone3), SCMP_SYS(openat2), SCMP_SYS(io_uring_setup), SCMP_SYS(io_uring_enter),
                             SCMP_SYS(io_uring_register)};

/* Calls that set a file's mode, and where their mode and flags are. */
static const struct {
    int call;
    unsigned mode;
    int flags;
} mode_setters[] = {
    {SCMP_SYS(chmod), 1, -1}, {SCMP_SYS(fchmod), 1, -1}, {SCMP_SYS(fchmodat), 2, -1},
    {CALL_FCHMODAT2, 2, -1},  {SCMP_SYS(mknod), 1, -1},  {SCMP_SYS(mknodat), 2, -1},
    {SCMP_SYS(creat), 1, -1}, {SCMP_SYS(open), 2, 1},    {SCMP_SYS(openat), 3, 2},
};

#define refuse(filter, call, ...) add_rule(filter, SCMP_ACT_ERRNO(EPERM), call, __VA_ARGS__)

/* nosuid covers only the sandbox's view of a folder: on the host, such a file would be live. */
static void refuse_mode_bit(scmp_filter_ctx filter, unsigned bit)
{
    for (size_t i = 0; i < COUNT_OF(mode_setters); i++) {
        int call = mode_setters[i].call;
        struct scmp_arg_cmp has_bit = HAS_BITS(mode_setters[i].mode, bit);
        if (mode_setters[i].flags < 0) {
            refuse(filter, call, has_bit);
            continue;
        }
        unsigned flags = (unsigned)mode_setters[i].flags;
        refuse(filter, call, HAS_BITS(flags, O_CREAT), has_bit);
        refuse(filter, call, HAS_BITS(flags, O_TMPFILE), has_bit);
    }
}

static void refuse_namespaces(scmp_filter_ctx filter)
{
    /* Without capabilities, every other kind of namespace needs a new user namespace first. */
    refuse(filter, SCMP_SYS(clone), HAS_BITS(0, CLONE_NEWUSER));
    refuse(filter, SCMP_SYS(unshare), HAS_BITS(0, CLONE_NEWUSER));
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(setns), 0));
}

/*
 * Other families are kernel code that builds do not need, and vsock reaches the hypervisor from any network namespace.
 * The comparisons take all 64 bits, so a value with high bits set is refused too.
 */
static void allow_only_usual_sockets(scmp_filter_ctx filter, int call)
{
    const uint32_t unsupported = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    for (unsigned family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            add_rule(filter, unsupported, call, SCMP_CMP(0, SCMP_CMP_EQ, family));
    add_rule(filter, unsupported, call, SCMP_CMP(0, SCMP_CMP_GT, AF_NETLINK));
    add_rule(filter, unsupported, call, SCMP_CMP(0, SCMP_CMP_EQ, AF_NETLINK), SCMP_CMP(2, SCMP_CMP_NE, NETLINK_ROUTE));
}

static void make_filter(const char *name, bool allows_namespaces)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), refused[i], 0));
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), absent[i], 0));
    refuse_mode_bit(filter, S_ISUID);
    refuse_mode_bit(filter, S_ISGID);
    refuse(filter, SCMP_SYS(ioctl), INT_IS(1, TIOCSTI));
    refuse(filter, SCMP_SYS(ioctl), INT_IS(1, TIOCLINUX));
    /* PID 1 has the command's uid, so these could blind or starve it. */
    refuse(filter, SCMP_SYS(prlimit64), INT_IS(0, 1));
    refuse(filter, SCMP_SYS(sched_setscheduler), INT_IS(0, 1));
    refuse(filter, SCMP_SYS(sched_setattr), INT_IS(0, 1));
    refuse(filter, SCMP_SYS(setpriority), INT_IS(1, 1));
    /* Its pages show in no count of memory. Most kernels are built or booted without it. */
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(memfd_secret), 0));
#ifdef __NR_socketcall
    /* It keeps the family where a filter cannot see it. */
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(socketcall), 0));
#endif
    allow_only_usual_sockets(filter, SCMP_SYS(socket));
    allow_only_usual_sockets(filter, SCMP_SYS(socketpair));
    if (!allows_namespaces)
        refuse_namespaces(filter);

    print_filter(filter, name);
    seccomp_release(filter);
}

int main(void)
{
    make_filter("usual_filter", false);
    make_filter("namespace_filter", true);
    return 0;
}
