#include "init/tree.h"

#include "base/file.h"
#include "init/relay.h"

#include <signal.h>
#include <sys/wait.h>

#define CHILD_LIST "/proc/thread-self/children"
#define CHILD_LIST_LIMIT ((size_t)32 << 20)

/* A child's id cannot pass to another process before it is reaped, so no unrelated process is killed. */
static size_t kill_children(void)
{
    auto_buffer struct buffer list = BUFFER_UP_TO(CHILD_LIST_LIMIT);
    file_read(AT_FDCWD, CHILD_LIST, &list);
    size_t killed = 0;
    char *end = NULL;
    for (const char *at = buffer_text(&list);; at = end) {
        long pid = strtol(at, &end, 10);
        if (pid <= 0)
            return killed;
        killed += kill((pid_t)pid, SIGKILL) == 0;
    }
}

/* Stopping all at once leaves none that forks while /proc is read. It does the relay no harm. */
static void kill_all_but_relay(void)
{
    kill(-1, SIGSTOP);
    auto_dir DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid != relay_pid())
            kill(pid, SIGKILL);
    }
}

void tree_kill_all(bool is_pid_1)
{
    if (is_pid_1 && getpid() == 1) {
        if (relay_pid())
            kill_all_but_relay();
        else
            kill(-1, SIGKILL);
        /* What `docker exec` leaves is beyond Landlock's scope, so only those that the list shows killed are awaited.
         */
        pid_t reaped;
        int timeout = access(CHILD_LIST, R_OK) == 0 ? WNOHANG : 0;
        while ((reaped = waitpid(-1, NULL, __WALL | timeout)) > 0)
            continue;
        if (reaped < 0)
            return;
    }
    /* A subreaper inherits the children of each process that dies, so this repeats until none is left. */
    for (size_t killed; (killed = kill_children()) > 0;)
        while (killed-- > 0)
            waitpid(-1, NULL, __WALL);
}
