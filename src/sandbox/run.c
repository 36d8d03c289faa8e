#include "sandbox/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "sandbox/result.h"
#include "sandbox/run_events.h"
#include "sandbox/verdict.h"
#include "sandbox/wasm.h"
#include "wire/messages.h"

#include <signal.h>
#include <sys/ioctl.h>

/* How long cordon-init gets to report a kill, or its own time-out, before the whole sandbox is taken down. */
#define KILL_GRACE (3 * SECOND)
/* More than a terminal holds beyond what FIONREAD counts. */
#define TERMINAL_BACKLOG (128 << 10)
#define CPU_CHECK_INTERVAL (10 * MILLISECOND)
/* More than the widest pipe holds, so reaching it means that some writer has outlived the command. */
#define DRAIN_LIMIT ((uint64_t)64 << 20)

enum watched {
    WATCHED_LINK,
    WATCHED_REQUEST,
    WATCHED_NETWORK,
    WATCHED_GUARD,
    WATCHED_STDIN,
    WATCHED_STDOUT,
    WATCHED_STDERR,
    WATCHED_COUNT,
};

static void stop(struct run *run, enum outcome reason)
{
    if (run->was_stopped)
        return;
    run->was_stopped = true;
    run->outcome = reason;
    run->deadline = deadline_in(KILL_GRACE);
    link_kill(&run->sandbox->instance.link, run->command.id);
}

static void forward_signals(struct run *run)
{
    uint64_t signals = request_take_signals(run->request);
    for (int number = 1; signals; number++, signals >>= 1)
        if (signals & 1)
            link_signal(&run->sandbox->instance.link, run->command.id, number);
    if (atomic_exchange(&run->request->is_resized, false))
        link_resize(&run->sandbox->instance.link, run->command.id, run->request->terminal_size);
    if (run->request->is_cancelled)
        stop(run, OUTCOME_CANCELLED);
}

static bool receive_exit(struct run *run)
{
    if (!link_wait(&run->sandbox->instance.link, &run->exit, &run->error))
        return false;
    run->has_exited = run->exit.id == run->command.id;
    return run->has_exited || fail(&run->error, ERROR_PROTOCOL, "the sandbox reported on an unknown command");
}

/* The limit cannot be passed sooner than all CPUs together can use up what is left. */
static void check_cpu_time(struct run *run)
{
    struct sandbox *sandbox = run->sandbox;
    sandbox->instance.backend->measure(&sandbox->instance, &run->usage);
    int64_t left = sandbox->plan.limits.cpu_time - run->usage.cpu_time;
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    run->next_cpu_check = left <= 0 ? NO_DEADLINE : deadline_in(CPU_CHECK_INTERVAL + left / (cpus > 0 ? cpus : 1));
    if (left <= 0)
        stop(run, OUTCOME_CPU_TIME);
}

static void step_output(struct run *run, size_t index)
{
    struct output *output = &run->outputs[index];
    output_step(output);
    if (run->is_on_helper && output->pipe < 0 && !output->has_ended)
        link_release_output(&run->sandbox->instance.link, index);
}

/* What a background process writes after the command has ended is not the command's, and must not hold it up. */
static void mark_drain_ends(struct run *run)
{
    for (size_t i = 0; i < 2; i++) {
        const struct output *output = &run->outputs[i];
        int waiting = 0;
        bool is_shared = run->exit.left_processes && ioctl(output->pipe, FIONREAD, &waiting) == 0;
        if (run->request->has_terminal && i == 0)
            waiting += TERMINAL_BACKLOG;
        run->drain_ends[i] = output->total + (is_shared ? (uint64_t)waiting : DRAIN_LIMIT);
    }
}

static bool is_due(const struct run *run, size_t index)
{
    const struct output *output = &run->outputs[index];
    return output->total < run->drain_ends[index] || (output->pipe >= 0 && output->chunk_start < output->chunk_end);
}

/* Handles what is ready. False once there is nothing more to wait for. */
static bool step(struct run *run)
{
    struct sandbox *sandbox = run->sandbox;
    if (clock_now() >= run->next_cpu_check)
        check_cpu_time(run);
    if (sandbox->instance.link.exit_count > 0) {
        receive_exit(run);
        return false;
    }
    struct pollfd watched[WATCHED_COUNT] = {
        [WATCHED_LINK] = {.fd = sandbox->instance.link.fd, .events = POLLIN},
        [WATCHED_REQUEST] = {.fd = run->request->wake_fd, .events = POLLIN},
        [WATCHED_NETWORK] = {.fd = network_fd(sandbox->network), .events = POLLIN},
        [WATCHED_GUARD] = {.fd = guard_fd(sandbox->guard), .events = POLLIN},
        [WATCHED_STDIN] = input_awaited(&run->input),
        [WATCHED_STDOUT] = output_awaited(&run->outputs[0]),
        [WATCHED_STDERR] = output_awaited(&run->outputs[1]),
    };
    if (poll(watched, WATCHED_COUNT, deadline_timeout(earlier(run->deadline, run->next_cpu_check))) < 0)
        return errno == EINTR || fail_errno(&run->error, "cannot wait for the command");

    if (watched[WATCHED_GUARD].revents && !guard_serve(sandbox->guard, &run->error))
        return false;
    if (watched[WATCHED_NETWORK].revents && !network_serve(sandbox->network, &run->error))
        return false;
    if (watched[WATCHED_REQUEST].revents)
        forward_signals(run);
    if (watched[WATCHED_STDIN].revents)
        input_step(&run->input);
    for (size_t i = 0; i < 2; i++)
        if (watched[WATCHED_STDOUT + i].revents)
            step_output(run, i);
    if (watched[WATCHED_LINK].revents) {
        receive_exit(run);
        return false;
    }
    if (clock_now() < run->deadline)
        return true;
    stop(run, OUTCOME_TIMEOUT);
    return false;
}

/* Delivers what the pipes still hold. With may_wait, a slow reader is waited for until the caller gives up. */
static void drain(struct run *run, bool may_wait)
{
    for (;;) {
        struct pollfd watched[3] = {{.fd = -1}, {.fd = -1}, {.fd = run->request->wake_fd, .events = POLLIN}};
        for (size_t i = 0; i < 2; i++) {
            struct output *output = &run->outputs[i];
            while (is_due(run, i) && output_step(output) && !output->is_stalled)
                continue;
            if (output->is_stalled && is_due(run, i))
                watched[i] = output_awaited(output);
        }
        if (!may_wait || (watched[0].fd < 0 && watched[1].fd < 0) || run->request->is_cancelled)
            return;
        if (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR)
            return;
        /* A late resize is no reason to give up. */
        if (watched[2].revents && request_take_signals(run->request))
            return;
    }
}

/* The command's own status would pass the output off as whole. */
static void note_abandoned_output(struct run *run)
{
    if (!run->outputs[0].is_stalled && !run->outputs[1].is_stalled)
        return;
    if (!run->was_stopped)
        run->outcome = OUTCOME_CANCELLED;
    run->was_stopped = true;
}

static bool open_streams(struct run *run)
{
    uint64_t both = run->sandbox->plan.limits.max_output;
    size_t each = both == 0 || both / 2 > CAPTURE_LIMIT ? CAPTURE_LIMIT : both / 2;
    const int *stdio = run->command.stdio;
    bool opened = input_open(&run->input, stdio[0], run->request, &run->error);
    opened &= output_open(&run->outputs[0], CORDON_STDOUT, stdio[1], run->request, each, &run->error);
    opened &= output_open(&run->outputs[1], CORDON_STDERR, stdio[2], run->request, each, &run->error);
    return opened;
}

static void run_command(struct run *run)
{
    struct sandbox *sandbox = run->sandbox;
    const struct plan *plan = &sandbox->plan;
    if (!plan->is_isolated)
        log_warning(&sandbox->log, "running %s on the host, with no sandbox", run->request->argv.items[0]);

    struct spawn spawn = {.argv = &run->request->argv,
                          .env = &plan->env,
                          .directory = plan->directory,
                          .timeout = plan->limits.timeout,
                          .terminal_size = run->request->terminal_size,
                          .flags = (run->request->has_terminal ? SPAWN_TERMINAL : 0) |
                                   (run->is_on_helper ? 0 : SPAWN_SOLE) |
                                   (plan->inherits_environment ? SPAWN_INHERIT_ENVIRONMENT : 0)};
    if ((!sandbox->wasm || wasm_shape_spawn(sandbox->wasm, &sandbox->arena, plan, &spawn, &run->error)) &&
        link_spawn(&sandbox->instance.link, &spawn, &run->command, &run->error) && open_streams(run)) {
        run->deadline = spawn.timeout ? deadline_in(spawn.timeout + KILL_GRACE) : NO_DEADLINE;
        run->next_cpu_check = plan->limits.cpu_time ? clock_now() : NO_DEADLINE;
        if (run->request->on_start)
            run->request->on_start(run->request->start_context);
        request_set_running(run->request, true);
        while (step(run))
            continue;
        request_set_running(run->request, false);
    }
    mark_drain_ends(run);
    if (!run->has_exited)
        link_kill(&sandbox->instance.link, run->command.id);
    else
        drain(run, false);
    if (run->has_exited && sandbox->wasm)
        wasm_fetch_verdict(run);
    sandbox->instance.backend->measure(&sandbox->instance, &run->usage);
}

/* A reader that has gone must not raise SIGPIPE in the host program, whose handlers the library leaves alone. */
static void run_shielded(struct run *run, struct process *departing)
{
    sigset_t broken_pipe;
    sigset_t before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);

    run_command(run);
    /* A stage can be read or mounted again only once its overlay is gone. */
    if (!run->is_on_helper) {
        run->sandbox->instance.is_empty = departing && run->has_exited && !run->sandbox->stage;
        sandbox_close(run->sandbox);
        if (run->sandbox->instance.is_empty)
            *departing = run->sandbox->instance.exiting;
        /* Any other outcome hides an error, so the box then warns of it. */
        if (run->has_exited && !run->was_stopped && !run->exit.timed_out && !run->usage.memory_kills)
            error_move(&run->error, &run->sandbox->not_brought_back);
    }
    drain(run, true);
    note_abandoned_output(run);
    if (!run->is_on_helper)
        network_finish(run->sandbox->network);

    if (sigismember(&before, SIGPIPE))
        return;
    while (sigtimedwait(&broken_pipe, NULL, &(struct timespec){0}) > 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool is_given_up(const cordon_request *request)
{
    return request->is_cancelled || request->pending_signals != 0;
}

struct run run_new(struct sandbox *sandbox, cordon_request *request)
{
    return (struct run){
        .sandbox = sandbox,
        .request = request,
        .started_at = clock_now(),
        .input = {.pipe = -1},
        .outputs = {{.pipe = -1, .reopened = -1}, {.pipe = -1, .reopened = -1}},
    };
}

void run_in_standing_sandbox(struct run *run)
{
    run->is_on_helper = true;
    if (!is_given_up(run->request)) {
        run_shielded(run, NULL);
        return;
    }
    request_take_signals(run->request);
    run->was_stopped = true;
    run->outcome = OUTCOME_CANCELLED;
}

void run_free(struct run *run)
{
    input_close(&run->input);
    output_close(&run->outputs[0]);
    output_close(&run->outputs[1]);
    error_clear(&run->error);
}

/* That the refusal could not be recorded matters less than its cause. */
static cordon_result *refuse(struct run *run, cordon_error **cause, cordon_error **error)
{
    auto_error cordon_error *unrecorded = NULL;
    if (*cause && !run_record_end(run, *cause, &unrecorded) && !text_equal(unrecorded->message, (*cause)->message))
        log_warning(&run->sandbox->log, "%s", unrecorded->message);
    error_move(error, cause);
    return NULL;
}

void run_fail_unrecorded(struct run *run, cordon_error **unrecorded)
{
    run->outcome = OUTCOME_FAILED;
    run->exit_code = EXIT_REFUSED;
    error_move(&run->error, unrecorded);
}

static void record_verdict(struct run *run)
{
    auto_error cordon_error *unrecorded = NULL;
    if (!network_is_recorded(run->sandbox->network, &unrecorded)) {
        error_clear(&run->error);
        run_fail_unrecorded(run, &unrecorded);
    }
    if (!run_record_end(run, NULL, &unrecorded))
        run_fail_unrecorded(run, &unrecorded);
}

cordon_result *run_once(const cordon_config *config, cordon_request *request, struct process *departing,
                        cordon_error **error)
{
    __attribute__((cleanup(sandbox_free))) struct sandbox sandbox = {0};
    __attribute__((cleanup(run_free))) struct run run = run_new(&sandbox, request);
    auto_error cordon_error *cause = NULL;
    bool is_prepared =
        request_check(request, &cause) && sandbox_prepare(&sandbox, config, &request->choices, &cause) &&
        (!request->is_wasm || (sandbox.wasm = wasm_prepare(&sandbox.arena, &sandbox.policy, config,
                                                           request->argv.items[0], request->fuel, &cause)));
    if (!audit_open(&sandbox.audit, sandbox.policy.audit, config_log(config), &cause) || !is_prepared)
        return refuse(&run, &cause, error);

    sandbox.is_one_shot = true;
    if (request->has_timeout)
        sandbox.policy.limits.timeout = request->timeout;

    /* Until the command starts there is nobody to pass a signal to, so it cancels the run. */
    bool is_open = !is_given_up(request) && sandbox_open(&sandbox, request->wake_fd, &cause);
    if (is_given_up(request)) {
        request_take_signals(request);
        sandbox_close(&sandbox);
        run.was_stopped = true;
        run.outcome = OUTCOME_CANCELLED;
    } else if (is_open && run_record_start(&run, &cause)) {
        run_shielded(&run, departing);
    } else {
        return refuse(&run, &cause, error);
    }
    verdict_reach(&run);
    bool has_succeeded = run.outcome == OUTCOME_EXITED && run.exit_code == 0;
    if (sandbox.policy.atomic && !stage_conclude(sandbox.stage, has_succeeded, &cause))
        run_fail_unrecorded(&run, &cause);
    record_verdict(&run);
    return result_new(&run, error);
}
