/* Tries each system call that the filter shuts off, and prints the names of those that the kernel itself answered. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The arguments are bad on purpose: the kernel says EINVAL, EFAULT or the like, and nothing happens. */
static const struct {
    const char *name;
    long number, first, second, third;
} calls[] = {
    {"bpf", SYS_bpf, -1, 0, 0},
    {"keyctl", SYS_keyctl, -1, 0, 0},
    {"add_key", SYS_add_key, 0, 0, 0},
    {"io_uring", SYS_io_uring_setup, 0, 0, 0},
    {"mount", SYS_mount, 1, 1, 0},
    {"setns", SYS_setns, -1, 0, 0},
    {"unshare", SYS_unshare, CLONE_NEWUSER | 1, 0, 0},
    {"clone", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0},
    {"clone3", SYS_clone3, 0, 0, 0},
    {"vsock", SYS_socket, AF_VSOCK, -1, 0},
    {"vsock-high-bits", SYS_socket, AF_VSOCK | 1L << 32, -1, 0},
    {"inject", SYS_ioctl, -1, TIOCSTI, 0},
    {"inject-high-bits", SYS_ioctl, -1, TIOCSTI | 1L << 32, 0},
    {"limit-pid-1", SYS_prlimit64, 1, -1, 1},
    {"harmless", SYS_ioctl, -1, FIONREAD, 0},
};

int main(void)
{
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        long status = syscall(calls[i].number, calls[i].first, calls[i].second, calls[i].third, 0L, 0L, 0L);
        if (status >= 0 || (errno != EPERM && errno != ENOSYS && errno != EAFNOSUPPORT))
            puts(calls[i].name);
    }
    return 0;
}
