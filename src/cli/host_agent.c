#include "cli/host_agent.h"

#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void become_agent(const cordon_agent *agent, const sigset_t *mask)
{
    const char *const *argv = cordon_agent_host_argv(agent);
    /* If cordon is killed, so is the sandbox, and the agent could only fail. */
    (void)prctl(PR_SET_PDEATHSIG, SIGTERM);
    (void)signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (chdir(cordon_agent_host_directory(agent)) == 0)
        execve(argv[0], (char *const *)argv, (char *const *)cordon_agent_host_environment(agent));
    say("cannot run %s: %s", argv[0], strerror(errno));
    _exit(126);
}

int host_agent_run(const cordon_agent *agent)
{
    static const int awaited[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(awaited); i++)
        sigaddset(&signals, awaited[i]);
    (void)signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t child = fork();
    if (child == 0)
        become_agent(agent, &before);
    if (child < 0)
        say("cannot start the agent: %s", strerror(errno));
    int status = 0;
    pid_t ended = child < 0 ? -1 : 0;
    while (ended == 0) {
        siginfo_t info;
        int number = sigwaitinfo(&signals, &info);
        /* What is typed at the terminal has reached the agent too. */
        if (number > 0 && number != SIGCHLD && (info.si_code != SI_KERNEL || number == SIGHUP))
            kill(child, number);
        ended = waitpid(child, &status, WNOHANG);
    }
    /* The signals stay blocked, so that one more Ctrl-C does not cut short the sandbox's last checks. */
    return ended < 0 ? EXIT_REFUSED : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
