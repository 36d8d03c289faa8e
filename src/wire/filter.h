/* The system calls that the seccomp filter looks at. It allows all others. docs/seccomp.md gives the reasons. */
#pragma once

#include "wire/refusals.h"

#include <errno.h>
#include <fcntl.h>

/* Later calls fail with ENOSYS until somebody has read what they do: fchmodat2 was once such a call. */
#define LAST_REVIEWED_CALL 471

/* cordon-init replaces these constants in the compiled filter when it installs it. */
enum placeholder {
    PLACEHOLDER_UID = 0x7c0d0001,
    PLACEHOLDER_GID,
    PLACEHOLDER_KEY_LOW,
    PLACEHOLDER_KEY_HIGH,
    PLACEHOLDER_INTERNET, /* the verdict on an IPv4 or IPv6 socket */
    PLACEHOLDER_OTHER_ID, /* the verdict on a change to another user or group */
    PLACEHOLDER_BIND,     /* the verdict on a bind that may be to a port */
    PLACEHOLDER_PLAIN,    /* the verdict on a chmod or chown that only root in a pod could do harm with */
};

/* When a call is stopped. Each test reads the rule's argument. */
enum filter_test {
    TEST_ABSENT, /* always, with ENOSYS and no notification */
    TEST_ALWAYS,
    TEST_CHMOD,         /* the mode has the setuid or setgid bit; with root in a pod, always */
    TEST_CREATE,        /* the mode of a new file has such a bit */
    TEST_OPEN,          /* likewise, if the flags before the mode make a file */
    TEST_CHOWN,         /* the uid, or the gid after it, is not the command's own; with root in a pod, always */
    TEST_CHOWN_16,      /* only with root in a pod */
    TEST_OTHER_UID,     /* an id, up to this argument, is not the command's own; with no notification */
    TEST_OTHER_GID,     /* likewise */
    TEST_ACL,           /* the size is that of an access control list */
    TEST_NEW_NAMESPACE, /* the flags make a namespace, and the policy allows none */
    TEST_NAMESPACE,     /* the policy allows no namespaces */
    TEST_MOUNT,         /* the policy allows no nested sandboxes */
    TEST_NEW_MOUNT,     /* likewise; or else the flags ask for a new file system */
    TEST_FS_CONTEXT,    /* always; with nested sandboxes as TEST_ABSENT, so that programs fall back on mount */
    TEST_UNLINK,        /* the policy allows nested sandboxes. The argument is the flags that the call implies */
    TEST_RENAME,        /* likewise */
    TEST_SOCKET,        /* the family or netlink protocol is unusual; or PID 1 supplies Internet sockets */
    TEST_SOCKETCALL,    /* it makes a socket */
    TEST_BIND,          /* the address is long enough to hold a port, in a pod's own network namespace */
    TEST_INJECTION,     /* the request types into a terminal */
    TEST_PID_1,         /* the pid is 1 */
    TEST_LIMIT_PID_1,   /* the pid is 1, and a new limit is given */
    TEST_LISTENER,      /* the flags ask for a seccomp listener */
};

/* What the policy opens. Each includes the one before it. */
enum filter_kind {
    FILTER_USUAL,
    FILTER_NAMESPACES,
    FILTER_NESTED,
};

/* How a call names its file. */
enum filter_target {
    TARGET_NONE,
    TARGET_PATH,
    TARGET_LINK, /* a path whose last link is not followed */
    TARGET_FD,
    TARGET_AT,       /* a folder and a path */
    TARGET_AT_FLAGS, /* the same, with AT_ flags as the last argument */
};

struct filter_rule {
    const char *name;
    enum filter_test test;
    enum wall wall;
    int error;
    unsigned argument;
    enum filter_target target;
};

#define RULE_ABSENT(name)                                                                                              \
    {                                                                                                                  \
        name, TEST_ABSENT, WALL_CALL, ENOSYS, 0, TARGET_NONE                                                           \
    }
#define RULE_REFUSED(name, wall)                                                                                       \
    {                                                                                                                  \
        name, TEST_ALWAYS, wall, EPERM, 0, TARGET_NONE                                                                 \
    }
#define RULE_IF(name, test, argument, wall, error)                                                                     \
    {                                                                                                                  \
        name, test, wall, error, argument, TARGET_NONE                                                                 \
    }
#define RULE_CHMOD(name, argument, target)                                                                             \
    {                                                                                                                  \
        name, TEST_CHMOD, WALL_SETUID, EPERM, argument, target                                                         \
    }
#define RULE_CHOWN(name, argument, target)                                                                             \
    {                                                                                                                  \
        name, TEST_CHOWN, WALL_CALL, 0, argument, target                                                               \
    }
#define RULE_ACL(name, target)                                                                                         \
    {                                                                                                                  \
        name, TEST_ACL, WALL_SETUID, EOPNOTSUPP, 3, target                                                             \
    }

static const struct filter_rule filter_rules[] = {
    RULE_REFUSED("acct", WALL_CALL),
    RULE_REFUSED("add_key", WALL_CALL),
    RULE_REFUSED("bpf", WALL_CALL),
    RULE_REFUSED("delete_module", WALL_CALL),
    RULE_REFUSED("finit_module", WALL_CALL),
    RULE_REFUSED("init_module", WALL_CALL),
    RULE_REFUSED("ioperm", WALL_CALL),
    RULE_REFUSED("iopl", WALL_CALL),
    RULE_REFUSED("kexec_file_load", WALL_CALL),
    RULE_REFUSED("kexec_load", WALL_CALL),
    RULE_REFUSED("keyctl", WALL_CALL),
    RULE_REFUSED("open_by_handle_at", WALL_CALL),
    RULE_REFUSED("perf_event_open", WALL_CALL),
    RULE_REFUSED("quotactl", WALL_CALL),
    RULE_REFUSED("quotactl_fd", WALL_CALL),
    RULE_REFUSED("reboot", WALL_CALL),
    RULE_REFUSED("request_key", WALL_CALL),
    RULE_REFUSED("swapoff", WALL_CALL),
    RULE_REFUSED("swapon", WALL_CALL),
    RULE_REFUSED("syslog", WALL_CALL),
    RULE_REFUSED("uselib", WALL_CALL),
    RULE_REFUSED("userfaultfd", WALL_CALL),

    RULE_IF("fsconfig", TEST_FS_CONTEXT, 0, WALL_MOUNT, EPERM),
    RULE_IF("fsmount", TEST_FS_CONTEXT, 0, WALL_MOUNT, EPERM),
    RULE_IF("fsopen", TEST_FS_CONTEXT, 0, WALL_MOUNT, EPERM),
    RULE_IF("fspick", TEST_FS_CONTEXT, 0, WALL_MOUNT, EPERM),
    RULE_IF("mount", TEST_NEW_MOUNT, 3, WALL_MOUNT, EPERM),
    RULE_IF("mount_setattr", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("move_mount", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("open_tree", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("open_tree_attr", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("pivot_root", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("umount", TEST_MOUNT, 0, WALL_MOUNT, EPERM),
    RULE_IF("umount2", TEST_MOUNT, 0, WALL_MOUNT, EPERM),

    /* A mount point can be removed or renamed from a namespace in which it is none. */
    {"unlink", TEST_UNLINK, WALL_MOUNT, EPERM, 0, TARGET_PATH},
    {"rmdir", TEST_UNLINK, WALL_MOUNT, EPERM, AT_REMOVEDIR, TARGET_PATH},
    {"unlinkat", TEST_UNLINK, WALL_MOUNT, EPERM, 0, TARGET_AT_FLAGS},
    {"rename", TEST_RENAME, WALL_MOUNT, EPERM, 0, TARGET_PATH},
    {"renameat", TEST_RENAME, WALL_MOUNT, EPERM, 0, TARGET_AT},
    {"renameat2", TEST_RENAME, WALL_MOUNT, EPERM, 0, TARGET_AT_FLAGS},

    RULE_IF("clone", TEST_NEW_NAMESPACE, 0, WALL_NAMESPACE, EPERM),
    RULE_IF("unshare", TEST_NEW_NAMESPACE, 0, WALL_NAMESPACE, EPERM),
    RULE_IF("setns", TEST_NAMESPACE, 0, WALL_NAMESPACE, EPERM),

    /* These keep their arguments where a filter cannot see them. Programs fall back on older calls after ENOSYS. */
    RULE_ABSENT("clone3"),
    RULE_ABSENT("setxattrat"),
    RULE_ABSENT("io_uring_enter"),
    RULE_ABSENT("io_uring_register"),
    RULE_IF("io_uring_setup", TEST_ALWAYS, 0, WALL_IO_URING, ENOSYS),
    /* Its pages show in no count of memory. */
    RULE_IF("memfd_secret", TEST_ALWAYS, 0, WALL_CALL, ENOSYS),

    /* nosuid covers only the sandbox's view of a folder: on the host, such a file would be live. */
    RULE_CHMOD("chmod", 1, TARGET_PATH),
    RULE_CHMOD("fchmod", 1, TARGET_FD),
    RULE_CHMOD("fchmodat", 2, TARGET_AT),
    RULE_CHMOD("fchmodat2", 2, TARGET_AT_FLAGS),
    RULE_IF("creat", TEST_CREATE, 1, WALL_SETUID, EPERM),
    RULE_IF("mknod", TEST_CREATE, 1, WALL_SETUID, EPERM),
    RULE_IF("mknodat", TEST_CREATE, 2, WALL_SETUID, EPERM),
    RULE_IF("open", TEST_OPEN, 2, WALL_SETUID, EPERM),
    RULE_IF("openat", TEST_OPEN, 3, WALL_SETUID, EPERM),
    RULE_ACL("setxattr", TARGET_PATH),
    RULE_ACL("lsetxattr", TARGET_LINK),
    RULE_ACL("fsetxattr", TARGET_FD),

    RULE_CHOWN("chown", 1, TARGET_PATH),
    RULE_CHOWN("lchown", 1, TARGET_LINK),
    RULE_CHOWN("fchown", 1, TARGET_FD),
    RULE_CHOWN("fchownat", 2, TARGET_AT_FLAGS),
    /* 32-bit x86 still has the calls with 16-bit ids, which no C library uses. */
    RULE_IF("chown16", TEST_CHOWN_16, 0, WALL_CALL, EPERM),
    RULE_IF("lchown16", TEST_CHOWN_16, 0, WALL_CALL, EPERM),
    RULE_IF("fchown16", TEST_CHOWN_16, 0, WALL_CALL, EPERM),

    /* The kernel refuses these too, but with EINVAL for an id that is not mapped. Programs expect EPERM. */
    RULE_IF("setuid", TEST_OTHER_UID, 0, WALL_CALL, EPERM),
    RULE_IF("setreuid", TEST_OTHER_UID, 1, WALL_CALL, EPERM),
    RULE_IF("setresuid", TEST_OTHER_UID, 2, WALL_CALL, EPERM),
    RULE_IF("setgid", TEST_OTHER_GID, 0, WALL_CALL, EPERM),
    RULE_IF("setregid", TEST_OTHER_GID, 1, WALL_CALL, EPERM),
    RULE_IF("setresgid", TEST_OTHER_GID, 2, WALL_CALL, EPERM),

    RULE_IF("socket", TEST_SOCKET, 0, WALL_SOCKET, EAFNOSUPPORT),
    RULE_IF("socketpair", TEST_SOCKET, 0, WALL_SOCKET, EAFNOSUPPORT),
    RULE_IF("socketcall", TEST_SOCKETCALL, 0, WALL_SOCKET, EAFNOSUPPORT),
    RULE_IF("bind", TEST_BIND, 2, WALL_POD_PORT, 0),
    RULE_IF("ioctl", TEST_INJECTION, 1, WALL_TERMINAL, EPERM),
    /* The newest listener would get the notifications, and could let the calls through. */
    RULE_IF("seccomp", TEST_LISTENER, 1, WALL_LISTENER, EBUSY),

    /* PID 1 has the command's uid, so these could blind or starve it. */
    RULE_IF("prlimit64", TEST_LIMIT_PID_1, 0, WALL_PID_1, EPERM),
    RULE_IF("sched_setscheduler", TEST_PID_1, 0, WALL_PID_1, EPERM),
    RULE_IF("sched_setattr", TEST_PID_1, 0, WALL_PID_1, EPERM),
    RULE_IF("setpriority", TEST_PID_1, 1, WALL_PID_1, EPERM),
    RULE_IF("ptrace", TEST_PID_1, 1, WALL_PID_1, EPERM),
};
