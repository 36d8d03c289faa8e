#include "init/commands.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/text.h"
#include "init/attributes.h"
#include "init/confine.h"
#include "init/exec_helper.h"
#include "init/launch.h"
#include "init/reply.h"
#include "init/terminal.h"
#include "init/tree.h"
#include "init/usage.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

struct pipes {
    int near[3]; /* the command's */
    int far[3];  /* the manager's */
};

/* Deadlines are kept on a clock that stands still while the sandbox is paused. It is this far behind. */
static int64_t paused_time(const struct init *init)
{
    return init->paused_time ? *init->paused_time : 0;
}

static void close_pipes(struct pipes *pipes)
{
    for (int i = 0; i < 3; i++) {
        close_fd(&pipes->near[i]);
        close_fd(&pipes->far[i]);
    }
}

static bool open_pipes(struct pipes *pipes)
{
    for (int i = 0; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            return false;
        pipes->near[i] = ends[i != STDIN_FILENO];
        pipes->far[i] = ends[i == STDIN_FILENO];
    }
    return true;
}

static struct command *find_command(struct init *init, uint32_t id)
{
    for (size_t i = 0; i < COMMAND_LIMIT; i++)
        if (init->commands[i].pid && init->commands[i].id == id)
            return &init->commands[i];
    return NULL;
}

static struct command *find_process(struct init *init, pid_t pid)
{
    for (size_t i = 0; i < COMMAND_LIMIT; i++)
        if (init->commands[i].pid == pid)
            return &init->commands[i];
    return NULL;
}

static struct strings read_environment(struct frame *request, struct arena *arena, bool inherits)
{
    struct strings given = {0};
    frame_strings(request, arena, &given);
    if (!inherits)
        return given;
    struct strings env = {0};
    for (char **variable = environ; *variable; variable++)
        strings_add(arena, &env, *variable);
    struct strings image_wins = {0};
    frame_strings(request, arena, &image_wins);
    list_each (variable, &given) {
        const char *name = arena_copy_bytes(arena, *variable, strcspn(*variable, "="));
        if (!strings_contain(&image_wins, name) || !variables_get(&env, name))
            variables_assign(arena, &env, *variable);
    }
    return env;
}

static int64_t microseconds_of(const struct rusage *usage)
{
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec +
           usage->ru_stime.tv_usec;
}

/* The CPU time of every process that the exec helper has reaped since its last report belongs to this command. */
static int64_t take_cpu_time(struct init *init)
{
    struct rusage all = {0};
    getrusage(RUSAGE_CHILDREN, &all);
    int64_t before = init->reported_cpu_time;
    init->reported_cpu_time = microseconds_of(&all);
    return init->reported_cpu_time - before;
}

static bool has_children(void)
{
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return pid == 0;
}

static void report_exit(struct init *init, const struct command *command, int status, const struct rusage *usage)
{
    bool left_processes = init->is_helper && has_children();
    int64_t microseconds = init->is_helper ? take_cpu_time(init) : microseconds_of(usage);
    auto_frame struct frame frame = frame_new(MESSAGE_EXITED, command->id);
    frame_add_number(&frame, (uint64_t)status);
    frame_add_number(&frame, command->timed_out && WIFSIGNALED(status));
    frame_add_number(&frame, (uint64_t)microseconds * 1000);
    frame_add_number(&frame, (uint64_t)usage->ru_maxrss * 1024);
    frame_add_number(&frame, left_processes);
    for (size_t wall = 0; init->refusals && wall < WALL_COUNT; wall++)
        if (init->refusals->last[wall])
            frame_add_number(&frame, wall << 16 | init->refusals->last[wall]);
    reply(init, &frame);
}

static void report_start(struct init *init, const struct command *command, int exec_errno, const struct pipes *pipes)
{
    auto_frame struct frame frame = frame_new(MESSAGE_STARTED, command->id);
    frame_add_number(&frame, (uint64_t)exec_errno);
    if (init->is_helper) {
        frame_add_number(&frame, (uint64_t)getpid());
        frame_add_number(&frame, (uint64_t)init->reported_cpu_time * 1000);
        frame_add_number(&frame, (uint64_t)command->pid);
    }
    for (int i = 0; i < 3; i++)
        frame_add_fd(&frame, pipes->far[i]);
    reply(init, &frame);
    if (exec_errno != 0)
        report_exit(init, command, W_EXITCODE(exec_errno == ENOENT ? 127 : 126, 0), &(struct rusage){0});
}

/* With one id, every user is that id, as after su. */
static bool choose_user(const struct init *init, const char *name, uint64_t flags, struct user *user,
                        struct strings *env, struct arena *arena, cordon_error **error)
{
    if (!user_find(user, arena, name, error))
        return false;
    if (!init->users.has_root && user->uid != geteuid())
        return fail_with_hint(error, ERROR_UNSUPPORTED,
                              "start the sandbox with that --user, or with --policy container",
                              "this sandbox has no root inside, so it cannot run a command as %s", name);
    if (user->name) {
        variables_set(arena, env, "USER", user->name);
        variables_set(arena, env, "LOGNAME", user->name);
    }
    if (user->home && user->home[0] && !(flags & SPAWN_KEEP_HOME))
        variables_set(arena, env, "HOME", user->home);
    return arena_check(arena, error);
}

/* So that the command can open /dev/stdout again, also after su. */
static void hand_over_streams(const struct init *init, const struct pipes *pipes, const struct user *user,
                              bool has_terminal)
{
    for (int i = 0; i < 3; i++)
        if ((has_terminal ? filter_set_owner(&init->filter, pipes->near[i], user->uid, user->gid)
                          : attributes_set_own_mode(&init->filter, pipes->near[i], 0666)) != 0)
            errno = 0;
}

void command_spawn(struct init *init, struct frame *request)
{
    auto_arena struct arena arena = {0};
    uint64_t flags = frame_number(request);
    int64_t timeout = (int64_t)frame_number(request);
    uint64_t inherited = frame_number(request);
    const char *path = frame_text(request);
    struct strings argv = {0};
    frame_strings(request, &arena, &argv);
    struct strings env = read_environment(request, &arena, flags & SPAWN_INHERIT_ENVIRONMENT);
    bool has_terminal = flags & SPAWN_TERMINAL;
    uint32_t size = has_terminal ? (uint32_t)frame_number(request) : 0;
    const char *name = flags & SPAWN_USER ? frame_text(request) : NULL;
    if (!frame_is_whole(request) || argv.count == 0 || arena.failed) {
        reply_failure(init, request->id, arena.failed ? ENOMEM : EPROTO, "cannot read the command");
        return;
    }

    if (init->is_pid_1 && !init->is_confined) {
        reply_failure(init, request->id, EPROTO, "the sandbox is not confined yet");
        return;
    }

    struct user user = init->users.usual;
    auto_error cordon_error *error = NULL;
    if (name && !choose_user(init, name, flags, &user, &env, &arena, &error)) {
        reply_refusal(init, request->id, error);
        return;
    }

    struct command *slot = find_process(init, 0);
    __attribute__((cleanup(close_pipes))) struct pipes pipes = {{-1, -1, -1}, {-1, -1, -1}};
    if (!slot || !(has_terminal ? terminal_open(pipes.near, pipes.far, size) : open_pipes(&pipes))) {
        reply_failure(init, request->id, slot ? errno : EAGAIN,
                      has_terminal ? "cannot make a terminal (see --no-tty)" : "cannot start another command");
        return;
    }
    auto_close int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 || faccessat(directory, ".", X_OK, 0) != 0) {
        int cause = errno;
        reply_failure(init, request->id, cause, arena_format(&arena, "cannot enter %s", path));
        return;
    }

    struct command command = {.id = request->id, .is_sole = flags & SPAWN_SOLE};
    command.awaits_all = init->is_helper && (flags & SPAWN_AWAIT_ALL);
    command.deadline = timeout > 0 ? deadline_in(timeout) - paused_time(init) : NO_DEADLINE;
    if (init->refusals && !commands_are_running(init))
        *init->refusals = (struct refusals){0};
    if (init->users.has_many_ids)
        hand_over_streams(init, &pipes, &user, has_terminal);
    confine_set_oom_score(init, "1000");
    struct launch launch = {.argv = &argv,
                            .env = &env,
                            .user = init->users.has_many_ids ? &user : NULL,
                            .directory = directory,
                            .umask = (mode_t)inherited,
                            .stdio = pipes.near,
                            .is_on_terminal = has_terminal,
                            .is_supervised = init->is_supervised,
                            .file_limit = (uint32_t)(inherited >> 32)};
    int exec_errno = launch_program(&launch, &command.pid);
    confine_set_oom_score(init, "0");
    if (exec_errno == 0)
        *slot = command;
    report_start(init, &command, exec_errno, &pipes);
    slot->terminal = has_terminal && exec_errno == 0 ? take_fd(&pipes.far[0]) : -1;
    if (init->is_helper)
        exec_helper_keep_output(init, pipes.far);
}

/* Once the first process has ended, the number of its group may pass to another. */
static void signal_command(const struct command *command, int number)
{
    if (command->lingers)
        usage_signal_descendants(number);
    else
        kill(-command->pid, number);
}

void command_signal(struct init *init, struct frame *request)
{
    const struct command *command = find_command(init, request->id);
    uint64_t number = frame_number(request);
    if (command && number < NSIG)
        signal_command(command, (int)number);
}

void command_resize(struct init *init, struct frame *request)
{
    const struct command *command = find_command(init, request->id);
    if (command && command->terminal >= 0)
        terminal_resize(command->terminal, (uint32_t)frame_number(request));
}

void command_kill(struct init *init, struct frame *request)
{
    struct command *command = find_command(init, request->id);
    if (command) {
        command->is_killed = true;
        signal_command(command, SIGKILL);
    } else if (init->is_helper && !commands_are_running(init)) {
        tree_kill_all(false);
    }
}

bool commands_are_running(const struct init *init)
{
    for (size_t i = 0; i < COMMAND_LIMIT; i++)
        if (init->commands[i].pid)
            return true;
    return false;
}

static void end_command(struct init *init, struct command *command, int status, const struct rusage *usage)
{
    if (init->is_helper && (command->is_killed || (command->timed_out && WIFSIGNALED(status))))
        tree_kill_all(false);
    report_exit(init, command, status, usage);
    close_fd(&command->terminal);
    *command = (struct command){0};
}

/* An exec helper has one command. */
static void end_if_alone(struct init *init)
{
    struct command *command = &init->commands[0];
    bool is_cut_short = command->is_killed || command->timed_out;
    struct rusage usage = {0};
    if (command->lingers && (is_cut_short || !has_children())) {
        getrusage(RUSAGE_CHILDREN, &usage);
        end_command(init, command, is_cut_short ? W_EXITCODE(0, SIGKILL) : command->status, &usage);
    }
}

void commands_reap(struct init *init)
{
    int status = 0;
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0;) {
        exec_helper_notice(init, pid, status);
        struct command *command = find_process(init, pid);
        /* A command that has asked its parent to trace it reports its stops too. */
        if (!command || command->lingers || WIFSTOPPED(status))
            continue;
        /* What a failed command leaves running may show that it met the limit on processes. */
        if (status != 0 && init->supervisor.pids)
            supervisor_sample(&init->supervisor);
        if (command->is_sole) {
            tree_kill_all(init->is_pid_1);
            memset(init->helpers, 0, sizeof init->helpers);
            init->supervisor.helper_count = 0;
            getrusage(RUSAGE_CHILDREN, &usage);
        }
        command->status = status;
        command->lingers = command->awaits_all && !command->is_killed && !command->timed_out && has_children();
        if (!command->lingers)
            end_command(init, command, status, &usage);
    }
    end_if_alone(init);
}

int64_t commands_expire(struct init *init)
{
    int64_t next = NO_DEADLINE, now = clock_now();
    int64_t behind = paused_time(init);
    for (size_t i = 0; i < COMMAND_LIMIT; i++) {
        struct command *command = &init->commands[i];
        if (!command->pid || command->timed_out)
            continue;
        command->timed_out = now - behind >= command->deadline;
        if (command->timed_out)
            signal_command(command, SIGKILL);
        else if (command->deadline < NO_DEADLINE - behind)
            next = earlier(next, command->deadline + behind);
    }
    return next;
}
