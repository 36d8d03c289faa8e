#include "init/serve.h"

#include "base/landlock.h"
#include "init/activity.h"
#include "init/commands.h"
#include "init/confine.h"
#include "init/container_root.h"
#include "init/disk_watch.h"
#include "init/dns_relay.h"
#include "init/exec_helper.h"
#include "init/file_entries.h"
#include "init/file_tree.h"
#include "init/files.h"
#include "init/notifications.h"
#include "init/reply.h"
#include "init/services.h"
#include "init/tree.h"
#include "init/usage.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

static void (*const handlers[])(struct init *, struct frame *) = {
    [MESSAGE_SPAWN] = command_spawn,
    [MESSAGE_SIGNAL] = command_signal,
    [MESSAGE_KILL] = command_kill,
    [MESSAGE_RESIZE] = command_resize,
    [MESSAGE_LISTEN] = service_listen,
    [MESSAGE_READ] = service_read,
    [MESSAGE_WRITE] = service_write,
    [MESSAGE_CONFINE] = confine_self,
    [MESSAGE_SURVEY] = service_survey,
    [MESSAGE_CONNECT] = service_connect,
    [MESSAGE_ACTIVITY] = activity_report,
    [MESSAGE_USAGE] = usage_report,
    [MESSAGE_FREEZE] = activity_freeze,
    [MESSAGE_ASSUME_ROOT] = container_root_assume,
    [MESSAGE_LIMIT_DISK] = disk_watch_start,
    [MESSAGE_CHECK_DISK] = disk_watch_report,
    [MESSAGE_EXEC_HELPER] = exec_helper_start,
    [MESSAGE_RELEASE] = exec_helper_release_output,
    [MESSAGE_FILE_OPEN] = files_open,
    [MESSAGE_FILE_GET] = files_get,
    [MESSAGE_FILE_PUT] = files_put,
    [MESSAGE_FILE_MAKE] = files_make,
    [MESSAGE_FILE_INSPECT] = files_inspect,
    [MESSAGE_FILE_DESCRIBE] = entries_describe,
    [MESSAGE_FILE_LABEL] = entries_label,
    [MESSAGE_FILE_MOVE] = entries_move,
    [MESSAGE_FILE_REMOVE] = entries_remove,
    [MESSAGE_FILE_WATCH] = entries_watch,
    [MESSAGE_FILE_CHANGES] = entries_report_changes,
    [MESSAGE_FILE_USER] = entries_choose_user,
    [MESSAGE_TREE_READ] = file_tree_read,
    [MESSAGE_TREE_WRITE] = file_tree_write,
};

static bool handle_request(struct init *init)
{
    auto_frame struct frame frame = {0};
    if (!frame_receive(init->link, &frame, FRAME_LIMIT, deadline_in(FRAME_TIMEOUT)))
        return false;
    if (frame.type >= COUNT_OF(handlers) || !handlers[frame.type])
        return false;
    bool uses_files = (frame.type >= MESSAGE_FILE_OPEN && frame.type <= MESSAGE_FILE_WATCH) ||
                      frame.type == MESSAGE_TREE_READ || frame.type == MESSAGE_TREE_WRITE;
    bool is_for_user = init->users.has_many_ids && uses_files;
    if (is_for_user && !user_borrow(init->file_user.is_chosen ? &init->file_user.user : &init->users.usual))
        return false;
    handlers[frame.type](init, &frame);
    if (is_for_user)
        user_return();
    return true;
}

/* PID 1 ignores signals that it has no handler for. A subreaper does not, so it takes these as the order to end. */
static int watch_signals(const struct init *init)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if (!init->is_pid_1 && !init->is_helper) {
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGHUP);
    }
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static bool handle_signal(struct init *init)
{
    struct signalfd_siginfo info;
    if (read(init->signals, &info, sizeof info) == sizeof info && info.ssi_signo != SIGCHLD)
        return false;
    supervisor_resume(&init->supervisor);
    commands_reap(init);
    return true;
}

static bool greet(struct init *init)
{
    init->signals = watch_signals(init);
    if (init->signals < 0) {
        reply_failure(init, 0, errno, "cannot watch for signals");
        return false;
    }
    auto_frame struct frame hello = frame_new(MESSAGE_HELLO, 0);
    frame_add_number(&hello, LINK_VERSION);
    frame_add_number(&hello, (uint64_t)landlock_version());
    reply(init, &hello);
    return true;
}

void serve(struct init *init)
{
    /* A new exec helper returns from handle_request into this loop, and greets on its own link. */
    while (init->signals >= 0 || greet(init)) {
        struct pollfd watched[] = {{.fd = init->link, .events = POLLIN},
                                   {.fd = init->signals, .events = POLLIN},
                                   {.fd = init->filter.listener, .events = POLLIN},
                                   {.fd = entries_awaited(init), .events = POLLIN},
                                   {.fd = dns_relay_awaited(init), .events = POLLIN}};
        int64_t next_sample = init->freezer.is_frozen ? NO_DEADLINE : supervisor_tick(&init->supervisor);
        int64_t deadline = earlier(earlier(commands_expire(init), next_sample), disk_watch_tick(init));
        if (poll(watched, COUNT_OF(watched), deadline_timeout(deadline)) < 0 && errno != EINTR)
            break;
        if (watched[2].revents & POLLIN)
            notifications_answer(init);
        if (watched[3].revents)
            entries_ring(init);
        if (watched[4].revents)
            dns_relay_step(init);
        if (watched[1].revents && !handle_signal(init))
            break;
        if (watched[0].revents && !handle_request(init))
            break;
    }
    if (init->is_helper)
        files_close(init);
    /* What a finished command left beneath an exec helper lasts as long as the sandbox. */
    if (!init->is_helper || commands_are_running(init))
        tree_kill_all(init->is_pid_1);
    if (init->is_helper)
        exec_helper_discard_output(init);
}
