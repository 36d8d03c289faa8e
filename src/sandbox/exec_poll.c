/* Starts an exec's command, and moves its streams and signals a step at a time, without ever blocking on them. */
#include "base/clock.h"
#include "sandbox/exec.h"
#include "wasm/wasm.h"

#include <sys/ioctl.h>

/* How long cordon-init gets to report a kill, or its own time-out, before cordon stops waiting for it. */
#define KILL_GRACE (3 * SECOND)
/* More than a terminal holds beyond what FIONREAD counts. */
#define TERMINAL_BACKLOG (128 << 10)
#define CPU_CHECK_INTERVAL (10 * MILLISECOND)
/* More than the widest pipe holds, so reaching it means that some writer has outlived the command. */
#define DRAIN_LIMIT ((uint64_t)64 << 20)
/* Enough for hints. The sandbox keeps the output of a detached command elsewhere. */
#define DETACHED_CAPTURE_LIMIT ((size_t)16 << 10)

enum awaited {
    AWAITED_LINK,
    AWAITED_REQUEST,
    AWAITED_STDIN,
    AWAITED_STDOUT,
    AWAITED_STDERR,
    AWAITED_SANDBOX, /* SANDBOX_FD_COUNT entries, in a one-shot run */
};

static void note_stop(struct exec *exec, enum outcome reason)
{
    if (!exec->end.was_stopped)
        exec->end.stop_reason = reason;
    exec->end.was_stopped = true;
}

static void stop(struct exec *exec, enum outcome reason)
{
    if (exec->end.was_stopped)
        return;
    note_stop(exec, reason);
    exec->deadline = deadline_in(KILL_GRACE);
    link_kill(exec->link, exec->command.id);
}

bool exec_is_given_up(struct exec *exec)
{
    if (exec->request->is_cancelled || exec->request->pending_signals != 0) {
        request_take_signals(exec->request);
        note_stop(exec, OUTCOME_CANCELLED);
    }
    return exec->end.was_stopped;
}

static void forward_signals(struct exec *exec)
{
    uint64_t signals = request_take_signals(exec->request);
    for (int number = 1; signals; number++, signals >>= 1)
        if (signals & 1)
            link_signal(exec->link, exec->command.id, number);
    if (atomic_exchange(&exec->request->is_resized, false))
        link_resize(exec->link, exec->command.id, exec->request->terminal_size);
    if (exec->request->is_cancelled)
        stop(exec, OUTCOME_CANCELLED);
}

static void receive_exit(struct exec *exec)
{
    if (!link_wait(exec->link, &exec->end.exit, &exec->report.error))
        return;
    exec->end.has_exited = exec->end.exit.id == exec->command.id;
    if (!exec->end.has_exited)
        error_set(&exec->report.error, ERROR_PROTOCOL, "the sandbox reported on an unknown command");
}

/* The limit cannot be passed sooner than all CPUs together can use up what is left. */
static void check_cpu_time(struct exec *exec)
{
    struct sandbox *sandbox = exec->sandbox;
    pthread_mutex_lock(&sandbox->lock);
    sandbox_measure(sandbox);
    int64_t left = exec->plan.limits.cpu_time - (sandbox->report.usage.cpu_time - exec->before.cpu_time);
    pthread_mutex_unlock(&sandbox->lock);
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    exec->next_cpu_check = left <= 0 ? NO_DEADLINE : deadline_in(CPU_CHECK_INTERVAL + left / (cpus > 0 ? cpus : 1));
    if (left <= 0)
        stop(exec, OUTCOME_CPU_TIME);
}

static void step_output(struct exec *exec, size_t index)
{
    struct output *output = &exec->outputs[index];
    output_step(output);
    if (!exec->sandbox->is_one_shot && output->pipe < 0 && !output->has_ended)
        link_release_output(exec->link, index);
}

/* Time in which the sandbox was paused does not count. False if there was none. */
static bool extend_deadline(struct exec *exec)
{
    int64_t more = sandbox_paused_time(exec->sandbox) - exec->paused_time;
    exec->paused_time += more;
    exec->deadline += more;
    return more > 0;
}

/* False once the command has ended, or cannot be waited for any longer. */
static bool step_command(struct exec *exec, const struct pollfd ready[EXEC_FD_LIMIT])
{
    if (exec->sandbox->is_one_shot && !sandbox_serve(exec->sandbox, &ready[AWAITED_SANDBOX], &exec->report.error))
        return false;
    if (ready[AWAITED_REQUEST].revents)
        forward_signals(exec);
    if (ready[AWAITED_STDIN].revents)
        input_step(&exec->input);
    for (size_t i = 0; i < 2; i++)
        if (ready[AWAITED_STDOUT + i].revents)
            step_output(exec, i);
    if (ready[AWAITED_LINK].revents || exec->link->exit_count > 0) {
        receive_exit(exec);
        return false;
    }
    if (clock_now() >= exec->next_cpu_check)
        check_cpu_time(exec);
    if (clock_now() < exec->deadline || (!exec->end.was_stopped && extend_deadline(exec)))
        return true;
    stop(exec, OUTCOME_TIMEOUT);
    return false;
}

static bool is_due(const struct exec *exec, size_t index)
{
    const struct output *output = &exec->outputs[index];
    return output->total < exec->drain_ends[index] || (output->pipe >= 0 && output->chunk_start < output->chunk_end);
}

static bool awaits_reader(const struct exec *exec, size_t index)
{
    return exec->outputs[index].pipe >= 0 && exec->outputs[index].is_stalled && is_due(exec, index);
}

/* Delivers what the pipes still hold. A slow reader is waited for until the caller gives up. */
static void drain(struct exec *exec, bool is_given_up)
{
    for (size_t i = 0; i < 2; i++)
        while (is_due(exec, i) && output_step(&exec->outputs[i]) && !exec->outputs[i].is_stalled)
            continue;
    bool is_cut_short = awaits_reader(exec, 0) || awaits_reader(exec, 1);
    exec->handle.is_done = !is_cut_short || is_given_up || exec->request->is_cancelled;
    /* The command's own status would pass the output off as whole. */
    if (is_cut_short && exec->handle.is_done)
        note_stop(exec, OUTCOME_CANCELLED);
}

/* What a background process writes after the command has ended is not the command's, and must not hold it up. */
static void end_command(struct exec *exec)
{
    exec->is_running = false;
    request_set_running(exec->request, false);
    for (size_t i = 0; i < 2; i++) {
        const struct output *output = &exec->outputs[i];
        int waiting = 0;
        bool is_shared = exec->end.exit.left_processes && ioctl(output->pipe, FIONREAD, &waiting) == 0;
        if (exec->request->has_terminal && i == 0)
            waiting += TERMINAL_BACKLOG;
        exec->drain_ends[i] = output->total + (is_shared ? (uint64_t)waiting : DRAIN_LIMIT);
    }
    if (!exec->end.has_exited)
        link_kill(exec->link, exec->command.id);
    drain(exec, false);
}

int64_t exec_awaited(cordon_exec *handle, struct pollfd awaited[EXEC_FD_LIMIT])
{
    struct exec *exec = (struct exec *)handle;
    awaited[AWAITED_REQUEST] = (struct pollfd){.fd = exec->request->wake_fd, .events = POLLIN};
    for (size_t i = 0; i < 2; i++)
        if (exec->is_running || awaits_reader(exec, i))
            awaited[AWAITED_STDOUT + i] = output_awaited(&exec->outputs[i]);
    if (!exec->is_running)
        return NO_DEADLINE;
    awaited[AWAITED_LINK] = (struct pollfd){.fd = exec->link->fd, .events = POLLIN};
    awaited[AWAITED_STDIN] = input_awaited(&exec->input);
    if (exec->sandbox->is_one_shot)
        sandbox_awaited(exec->sandbox, &awaited[AWAITED_SANDBOX]);
    return exec->link->exit_count > 0 ? 0 : earlier(exec->deadline, exec->next_cpu_check);
}

void exec_step(cordon_exec *handle, const struct pollfd ready[EXEC_FD_LIMIT])
{
    struct exec *exec = (struct exec *)handle;
    exec_deliver_notices(exec);
    if (!exec->is_running) /* a late resize wakes it too, and is no reason to give up */
        drain(exec, ready[AWAITED_REQUEST].revents && request_take_signals(exec->request));
    else if (!step_command(exec, ready))
        end_command(exec);
}

static bool open_streams(struct exec *exec)
{
    uint64_t both = exec->plan.limits.max_output;
    size_t each = both == 0 || both / 2 > CAPTURE_LIMIT ? CAPTURE_LIMIT : both / 2;
    if (exec->request->is_detached && each > DETACHED_CAPTURE_LIMIT)
        each = DETACHED_CAPTURE_LIMIT;
    const int *stdio = exec->command.stdio;
    cordon_error **error = &exec->report.error;
    bool opened = input_open(&exec->input, stdio[0], exec->request, error);
    opened &= output_open(&exec->outputs[0], CORDON_STDOUT, stdio[1], exec->request, each, error);
    opened &= output_open(&exec->outputs[1], CORDON_STDERR, stdio[2], exec->request, each, error);
    return opened;
}

void exec_spawn(struct exec *exec)
{
    struct sandbox *sandbox = exec->sandbox;
    cordon_request *request = exec->request;
    const struct plan *plan = exec->report.plan = &exec->plan;
    if (!plan->is_isolated)
        log_warning(&exec->log, "running %s on the host, with no sandbox", request->argv.items[0]);
    exec_deliver_notices(exec);
    struct spawn spawn = {.argv = &request->argv,
                          .env = &plan->env,
                          .image_wins = &plan->image_wins,
                          .directory = plan->directory,
                          .user = request->choices.user,
                          .timeout = plan->limits.timeout,
                          .terminal_size = request->terminal_size,
                          .flags = (request->has_terminal ? SPAWN_TERMINAL : 0) |
                                   (sandbox->is_one_shot ? SPAWN_SOLE : 0) | SPAWN_KEEP_HOME |
                                   (request->is_detached ? SPAWN_AWAIT_ALL : 0) |
                                   (plan->inherits_environment ? SPAWN_INHERIT_ENVIRONMENT : 0)};
    if ((sandbox->wasm && !wasm_shape_spawn(sandbox->wasm, &sandbox->arena, plan, &spawn, &exec->report.error)) ||
        !link_spawn(exec->link, &spawn, &exec->command, &exec->report.error) || !open_streams(exec)) {
        link_kill(exec->link, exec->command.id);
        return;
    }
    exec->deadline = spawn.timeout ? deadline_in(spawn.timeout + KILL_GRACE) : NO_DEADLINE;
    exec->next_cpu_check = plan->limits.cpu_time ? clock_now() : NO_DEADLINE;
    if (request->on_start)
        request->on_start(request->start_context);
    request_set_running(request, true);
    exec->is_running = true;
    exec->handle.is_done = false;
}
