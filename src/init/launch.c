/* cordon-init has no signal handler, and only this thread reads environ, so a child may share its memory until exec. */
#include "init/launch.h"

#include "base/file_limit.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Besides the list of arguments, which execvpe copies there for a script with no #! line. */
#define STACK_SIZE ((size_t)64 << 10)
#define LIBC_SIGNALS_FROM 32
#define LIBC_SIGNALS_TO 33

struct child {
    const struct launch *launch;
    int exec_errno;
};

/* posix_spawn leaves the C library's own two signals ignored, and sigaction refuses to touch them. */
static void restore_signals(void)
{
    unsigned long default_action[4] = {0};
    for (int number = LIBC_SIGNALS_FROM; number <= LIBC_SIGNALS_TO; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int become_program(void *context)
{
    struct child *child = context;
    const struct launch *launch = child->launch;
    restore_signals();
    umask(launch->umask);
    bool is_ready = setsid() >= 0 && fchdir(launch->directory) == 0;
    for (int i = 0; i < 3 && is_ready; i++)
        is_ready = dup2(launch->stdio[i], i) == i;
    if (is_ready && launch->is_on_terminal)
        is_ready = ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0;
    /* This process wakes the supervisor itself, so that the next sample cannot come too early to see it. */
    if (is_ready && launch->is_supervised)
        is_ready = kill(1, SIGCHLD) == 0;
    if (is_ready && launch->file_limit)
        file_limit_set(launch->file_limit);
    if (is_ready && launch->user)
        is_ready = user_become(launch->user);
    /* A command that kills its exec helper would otherwise run on unwatched. A change of ids clears this. */
    if (getppid() != 1)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (is_ready)
        execvpe(launch->argv->items[0], (char *const *)launch->argv->items, environ);
    child->exec_errno = errno;
    _exit(1);
}

int launch_program(const struct launch *launch, pid_t *pid)
{
    static char *no_variables[] = {NULL};
    size_t size = STACK_SIZE + launch->argv->count * 2 * sizeof(char *);
    char *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return errno;

    /* execvpe searches the PATH of this process, which has to be the command's. */
    char **own = environ;
    environ = launch->env->count ? (char **)launch->env->items : no_variables;
    struct child child = {launch, 0};
    *pid = clone(become_program, stack + size, CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
    if (*pid < 0)
        child.exec_errno = errno;
    else if (child.exec_errno != 0)
        waitpid(*pid, NULL, 0);
    environ = own;
    if (launch->user)
        prctl(PR_SET_DUMPABLE, 0);
    munmap(stack, size);
    return child.exec_errno;
}
