#include "base/process.h"

#include "base/compat.h"
#include "base/fd.h"
#include "base/file_limit.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* The child of vfork shares this process's memory, so until exec it takes no lock and allocates nothing. */

/* Before Linux 5.9 there is no close_range, and a container's seccomp filter may refuse it. */
static bool close_from(int first)
{
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return true;
    /* Frees a number for the listing, in case all are taken. */
    close(first);
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    struct dirent entries[4];
    long length;
    while ((length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0)
        for (long at = 0; at < length;) {
            const struct dirent *entry = (const void *)((const char *)entries + at);
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (fd >= first && fd != folder)
                close(fd);
            at += entry->d_reclen;
        }
    return length == 0;
}

/* Low sources are copied above the targets first, so that no dup2 overwrites the source of a later one. */
static bool arrange_fds(const int *fds, int count)
{
    int sources[PROCESS_FD_LIMIT];
    for (int target = 0; target < count; target++) {
        int source = fds[target];
        sources[target] = source >= 0 && source < count ? fcntl(source, F_DUPFD_CLOEXEC, count) : source;
        if (source >= 0 && sources[target] < 0)
            return false;
    }
    for (int target = 0; target < count; target++) {
        close(target);
        /* Every lower number is taken by now, so open returns target. */
        if ((sources[target] < 0 ? open("/dev/null", O_RDWR) : dup2(sources[target], target)) != target)
            return false;
    }
    return close_from(count);
}

/* Returns only on failure, with errno set. Not inlined, so that it leaves the parent's stack frame alone. */
__attribute__((noinline)) static void exec_child(const char *const *argv, const char *const *env, const int *fds,
                                                 int count)
{
    /* Raw, because sigaction skips the C library's own signals, and its interposers keep state in shared memory. */
    static const uint64_t zeros[4];
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, zeros, NULL, sizeof(uint64_t));
    if (setsid() >= 0 && arrange_fds(fds, count) &&
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeros, NULL, sizeof(uint64_t)) == 0)
        execve(argv[0], (char *const *)argv, (char *const *)env);
}

/* Returns 0 or an errno. posix_spawn can close the host program's other descriptors only from glibc 2.34 on. */
static int spawn(pid_t *pid, const char *const *argv, const char *const *env, const int *fds, int count)
{
    sigset_t all;
    sigset_t before;
    int cancel_state;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    volatile int failure = 0;
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t child = vfork();
    if (child == 0) {
        exec_child(argv, env, fds, count);
        failure = errno;
        syscall(SYS_exit_group, 127);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (child < 0)
        failure = errno;
    else if (failure)
        waitpid(child, NULL, 0);
    else
        *pid = child;
    pthread_setcancelstate(cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

bool process_start(struct process *process, const char *const *argv, const char *const *env, const int *fds,
                   size_t fd_count, cordon_error **error)
{
    static const char *const empty[] = {NULL};
    *process = NO_PROCESS;
    errno = fd_count > PROCESS_FD_LIMIT ? EINVAL : spawn(&process->pid, argv, env ? env : empty, fds, (int)fd_count);
    if (errno != 0)
        return fail_errno(error, "cannot start %s", argv[0]);

    process->pidfd = (int)syscall(SYS_pidfd_open, process->pid, 0);
    /* ESRCH: it has ended already, and the host program has reaped it. */
    if (process->pidfd >= 0 || errno == ESRCH)
        return true;
    error_set_errno(error, "cannot watch %s", argv[0]);
    kill(process->pid, SIGKILL);
    waitpid(process->pid, NULL, 0);
    return false;
}

/* A shell sets the limit, because lowering this process's own for a moment would fail its other threads. */
bool process_start_external(struct process *process, const char *const *argv, const char *const *env, const int *fds,
                            size_t fd_count, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings wrapped = {0};
    strings_add(&arena, &wrapped, "/bin/sh");
    strings_add(&arena, &wrapped, "-c");
    strings_add(&arena, &wrapped, arena_format(&arena, "ulimit -Sn %u; exec \"$0\" \"$@\"", file_limit_for_commands()));
    for (; *argv; argv++)
        strings_add(&arena, &wrapped, *argv);
    *process = NO_PROCESS;
    return arena_check(&arena, error) && process_start(process, wrapped.items, env, fds, fd_count, error);
}

int process_finish(struct process *process, int64_t deadline)
{
    if (process->pidfd < 0)
        return -1;
    if (!fd_wait(process->pidfd, POLLIN, -1, deadline))
        syscall(SYS_pidfd_send_signal, process->pidfd, SIGKILL, NULL, 0);

    siginfo_t info = {0};
    while (waitid(P_PIDFD, (id_t)process->pidfd, &info, WEXITED) != 0 && errno == EINTR)
        continue;
    close_fd(&process->pidfd);
    return info.si_code == CLD_EXITED ? info.si_status : -1;
}
