#include "init/exec_helper.h"

#include "init/confine.h"
#include "init/notifications.h"
#include "init/reply.h"
#include "init/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define DISCARD_SIZE ((size_t)16 << 10)

static pid_t *find_helper(struct init *init, pid_t pid)
{
    for (size_t i = 0; i < HELPER_LIMIT; i++)
        if (init->helpers[i] == pid)
            return &init->helpers[i];
    return NULL;
}

/* A server that a command left running would die of SIGPIPE at its next line of log if nobody read it. */
void exec_helper_discard_output(struct init *init)
{
    close_fd(&init->link);
    char discarded[DISCARD_SIZE];
    int *kept = init->kept_output;
    (void)signal(SIGCHLD, SIG_IGN);
    while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
        continue;
    while (kept[0] >= 0 || kept[1] >= 0) {
        struct pollfd watched[] = {{.fd = kept[0], .events = POLLIN}, {.fd = kept[1], .events = POLLIN}};
        if (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR)
            return;
        for (size_t i = 0; i < COUNT_OF(watched); i++) {
            ssize_t length = watched[i].revents ? read(kept[i], discarded, sizeof discarded) : 1;
            if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
                close_fd(&kept[i]);
        }
    }
}

static void become_helper(struct init *init, int link, struct refusals *refusals)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    close_fd(&init->link);
    close_fd(&init->oom_score);
    close_fd(&init->signals);
    close_fd(&init->filter.listener);
    memory_watch_close(&init->supervisor.watch);
    if (init->has_stream)
        stream_close_copies(link);
    *init = (struct init){.link = link,
                          .is_helper = true,
                          .filter = {.listener = -1, .key = init->filter.key},
                          .refusals = refusals,
                          .users = init->users,
                          .paused_time = init->paused_time,
                          .is_supervised = init->is_supervised,
                          .oom_score = -1,
                          .signals = -1,
                          .kept_output = {-1, -1},
                          .file = -1};
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
        reply_failure(init, 0, errno, "cannot keep track of the command's processes");
        _exit(1);
    }
}

static bool share_paused_time(struct init *init)
{
    if (init->paused_time)
        return true;
    void *shared = mmap(NULL, sizeof *init->paused_time, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    init->paused_time = shared == MAP_FAILED ? NULL : shared;
    return init->paused_time != NULL;
}

void exec_helper_start(struct init *init, struct frame *request)
{
    int pair[2];
    pid_t *slot = find_helper(init, 0);
    bool is_allowed = !init->is_helper && (init->is_confined || !init->is_pid_1);
    errno = is_allowed ? EAGAIN : EPROTO;
    if (!is_allowed || !slot || !share_paused_time(init) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        reply_failure(init, request->id, errno, "the sandbox has no room for another command");
        return;
    }
    struct refusals *refusals = notifications_share(init, (size_t)(slot - init->helpers));
    confine_set_oom_score(init, "1000");
    pid_t pid = fork();
    if (pid == 0) {
        close(pair[0]);
        become_helper(init, pair[1], refusals);
        return;
    }
    int cause = errno;
    confine_set_oom_score(init, "0");
    close(pair[1]);
    auto_close int far = pair[0];
    if (pid < 0) {
        reply_failure(init, request->id, cause, "the sandbox has no room for another process (see --pids)");
        return;
    }
    *slot = pid;
    init->has_helpers = true;
    init->supervisor.helper_count++;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_fd(&done, far);
    reply(init, &done);
}

void exec_helper_notice(struct init *init, pid_t pid, int status)
{
    pid_t *slot = init->has_helpers ? find_helper(init, pid) : NULL;
    if (slot && !WIFSTOPPED(status)) {
        *slot = 0;
        init->supervisor.helper_count--;
    } else if (slot && !init->supervisor.is_paused && !init->freezer.held_since) {
        /* An exec helper that its command has stopped could not enforce the time-out. */
        kill(pid, SIGCONT);
    }
}

void exec_helper_keep_output(struct init *init, const int far[3])
{
    for (size_t i = 0; i < 2; i++) {
        struct stat status;
        close_fd(&init->kept_output[i]);
        if (fstat(far[i + 1], &status) == 0 && S_ISFIFO(status.st_mode))
            init->kept_output[i] = fcntl(far[i + 1], F_DUPFD_CLOEXEC, 3);
    }
}

void exec_helper_release_output(struct init *init, struct frame *request)
{
    uint64_t index = frame_number(request);
    if (init->is_helper && index < COUNT_OF(init->kept_output))
        close_fd(&init->kept_output[index]);
}
