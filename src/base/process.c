#include "base/process.h"

#include "base/fd.h"
#include "base/file_limit.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Sources are copied above the targets first, so that no dup2 overwrites the source of a later one. */
static int arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count, int *copies)
{
    for (int target = 0; target < count; target++) {
        int source = fds[target];
        if (source >= 0 && source < count) {
            source = copies[target] = fcntl(source, F_DUPFD_CLOEXEC, count);
            if (source < 0)
                return errno;
        }
        int status = source < 0 ? posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0)
                                : posix_spawn_file_actions_adddup2(actions, source, target);
        if (status != 0)
            return status;
    }
    return posix_spawn_file_actions_addclosefrom_np(actions, count);
}

static int spawn(pid_t *pid, const char *const *argv, const char *const *env, const int *fds, int count)
{
    sigset_t all;
    sigset_t none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int copies[PROCESS_FD_LIMIT];
    for (int i = 0; i < PROCESS_FD_LIMIT; i++)
        copies[i] = -1;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int status = arrange_fds(&actions, fds, count, copies);
    if (status == 0)
        status = posix_spawn(pid, argv[0], &actions, &attributes, (char *const *)argv, (char *const *)env);

    for (int i = 0; i < PROCESS_FD_LIMIT; i++)
        close_fd(&copies[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return status;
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

/* posix_spawn cannot set a limit, and lowering this process's own for a moment would fail its other threads. */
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
