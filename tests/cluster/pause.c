/* Holds a pod's namespaces, and reaps orphans. */
#include <signal.h>
#include <unistd.h>

int main(void)
{
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGINT);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    (void)signal(SIGCHLD, SIG_IGN);
    int received = 0;
    return sigwait(&ending, &received);
}
