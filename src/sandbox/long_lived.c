#include "sandbox/long_lived.h"

#include "base/clock.h"
#include "base/fd.h"
#include "report/audit_run.h"
#include "report/obstacles.h"
#include "report/result.h"
#include "sandbox/exec.h"
#include "sandbox/lender.h"
#include "sandbox/network_change.h"

#include <sys/eventfd.h>

/* A command's end may have been measured between the kill of cordon-init and the closing of its link. */
#define MEMORY_KILL_WINDOW SECOND
#define LINK_CLOSE_TIMEOUT (100 * MILLISECOND)

static void fail_sandbox(struct sandbox *sandbox, cordon_error **cause)
{
    sandbox_close(sandbox);
    network_is_recorded(sandbox->network, cause);
    error_set(cause, ERROR_PROTOCOL, "its first process was killed");
    error_prefix(cause, "the sandbox has ended");
    error_hint(cause, "start another");
    error_move(&sandbox->failure, cause);
    sandbox->state = SANDBOX_FAILED;
    if (sandbox->end_fd >= 0)
        eventfd_write(sandbox->end_fd, 1);
}

bool sandbox_check(struct sandbox *sandbox, int64_t timeout, cordon_error **error)
{
    if (sandbox_is_open(sandbox) && fd_wait(sandbox->instance.link.fd, POLLRDHUP, -1, deadline_in(timeout))) {
        auto_error cordon_error *cause = NULL;
        sandbox_measure(sandbox);
        if (sandbox->memory_killed_at && sandbox->measured_at - sandbox->memory_killed_at < MEMORY_KILL_WINDOW)
            (void)fail_with_hint(&cause, ERROR_PROTOCOL, "raise --memory, which counts files in /tmp too",
                                 "it ran out of memory");
        error_move(&cause, &sandbox->instance.loss);
        fail_sandbox(sandbox, &cause);
    }
    if (sandbox->state == SANDBOX_CLOSED)
        error_set(error, ERROR_CANCELLED, "the sandbox has been shut down");
    error_copy(error, sandbox->failure);
    sandbox->has_told_end |= error && sandbox->failure;
    return sandbox_is_open(sandbox);
}

static void log_traffic(struct sandbox *sandbox)
{
    /* While commands run, each says what it met when it ends. The owner hears of a denial at once. */
    if (sandbox->execs) {
        traffic_announce(&sandbox->execs->report.traffic, &sandbox->policy, sandbox->caller_log);
        return;
    }
    obstacles_log(&sandbox->report.traffic, &sandbox->policy, &sandbox->log);
    traffic_log(&sandbox->report.traffic, &sandbox->policy, &sandbox->log);
}

void sandbox_catch_up(struct sandbox *sandbox)
{
    auto_error cordon_error *cause = NULL;
    if (sandbox_is_open(sandbox) &&
        (!guard_catch_up(sandbox->guard, &cause) || !network_catch_up(sandbox->network, &cause)))
        fail_sandbox(sandbox, &cause);
    log_traffic(sandbox);
}

static bool arm(struct sandbox *sandbox, cordon_error **error)
{
    struct pollfd awaited[] = {[SANDBOX_FD_COUNT] = {.fd = sandbox->instance.link.fd, .events = POLLRDHUP}};
    sandbox_awaited(sandbox, awaited);
    return poller_arm(&sandbox->poller, awaited, COUNT_OF(awaited), NO_DEADLINE) ||
           fail_errno(error, "cannot watch the sandbox");
}

void sandbox_watch_again(struct sandbox *sandbox, cordon_error **fatal)
{
    if (*fatal || !arm(sandbox, fatal))
        fail_sandbox(sandbox, fatal);
    log_traffic(sandbox);
}

/* On a thread of the event loop. It polls again under the lock, since a command's thread may have read the news. */
static void serve(void *context)
{
    struct sandbox *sandbox = context;
    pthread_mutex_lock(&sandbox->lock);
    if (sandbox_check(sandbox, 0, NULL)) {
        auto_error cordon_error *cause = NULL;
        struct pollfd ready[SANDBOX_FD_COUNT];
        poller_disarm(&sandbox->poller);
        sandbox_awaited(sandbox, ready);
        poll(ready, COUNT_OF(ready), 0);
        if (!sandbox_serve(sandbox, ready, &cause) || !arm(sandbox, &cause))
            fail_sandbox(sandbox, &cause);
        log_traffic(sandbox);
    }
    pthread_mutex_unlock(&sandbox->lock);
}

void sandbox_signal_failure(struct sandbox *sandbox, int eventfd)
{
    pthread_mutex_lock(&sandbox->lock);
    sandbox->end_fd = eventfd;
    if (sandbox->state == SANDBOX_FAILED)
        eventfd_write(eventfd, 1);
    pthread_mutex_unlock(&sandbox->lock);
}

int64_t sandbox_last_traffic(struct sandbox *sandbox)
{
    pthread_mutex_lock(&sandbox->lock);
    int64_t moment = sandbox->traffic_at;
    pthread_mutex_unlock(&sandbox->lock);
    return moment;
}

static bool find_helper(struct sandbox *sandbox, struct link *helper, cordon_error **error)
{
    /* An idle helper says nothing unless some command has killed it. */
    while (sandbox->idle_count > 0) {
        helper->fd = sandbox->idle_helpers[--sandbox->idle_count];
        if (!fd_wait(helper->fd, POLLIN, -1, 0))
            return true;
        link_close(helper);
    }
    auto_error cordon_error *cause = NULL;
    if (sandbox_check(sandbox, 0, error) && link_start_helper(&sandbox->instance.link, helper, &cause))
        return true;
    link_close(helper);
    if (cause && sandbox_check(sandbox, cause->code == ERROR_PROTOCOL ? LINK_CLOSE_TIMEOUT : 0, error))
        error_move(error, &cause);
    return false;
}

bool sandbox_take_helper(struct sandbox *sandbox, struct link *helper, cordon_error **error)
{
    *helper = NO_LINK;
    helper->caller = &sandbox->policy.caller;
    sandbox_await_snapshot(sandbox);
    if (sandbox->is_closing)
        return fail(error, ERROR_CANCELLED, "the sandbox is being closed");
    if (sandbox->state == SANDBOX_PAUSED)
        return fail_with_hint(error, ERROR_UNAVAILABLE, "resume it first, as with 'cordon resume NAME'",
                              "the sandbox is paused");
    if (!find_helper(sandbox, helper, error))
        return false;
    sandbox->calls++;
    sandbox_expect_writes(sandbox);
    return true;
}

static bool take_helper(cordon_sandbox *handle, struct link *helper, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    pthread_mutex_lock(&sandbox->lock);
    bool is_taken = sandbox_take_helper(sandbox, helper, error);
    pthread_mutex_unlock(&sandbox->lock);
    return is_taken;
}

static void give_helper(cordon_sandbox *handle, struct link *helper, bool is_clean)
{
    struct sandbox *sandbox = sandbox_of(handle);
    pthread_mutex_lock(&sandbox->lock);
    if (is_clean && helper->fd >= 0 && sandbox_is_open(sandbox) && sandbox->idle_count < IDLE_HELPER_LIMIT)
        sandbox->idle_helpers[sandbox->idle_count++] = take_fd(&helper->fd);
    link_close(helper);
    sandbox->calls--;
    guard_end_call(sandbox->guard, !is_clean);
    pthread_cond_broadcast(&sandbox->call_ended);
    pthread_mutex_unlock(&sandbox->lock);
}

/* It takes only the inner lock, so commands go on meanwhile. A closed sandbox has already downloaded its changes. */
static bool update_stage(cordon_sandbox *handle, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    const struct backend *backend = sandbox->instance.backend;
    pthread_mutex_lock(&sandbox->storage_lock);
    bool is_updated = !sandbox->has_instance || !sandbox->policy.stage || !backend->update_stage ||
                      backend->update_stage(&sandbox->instance, error);
    pthread_mutex_unlock(&sandbox->storage_lock);
    return is_updated;
}

static bool check(cordon_sandbox *handle, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    pthread_mutex_lock(&sandbox->lock);
    bool is_open = sandbox_check(sandbox, 0, error);
    pthread_mutex_unlock(&sandbox->lock);
    return is_open;
}

/* Needs the lock. The commands of a paused sandbox stay stopped, and only the exec helpers wake to end them. */
static void wake_helpers(struct sandbox *sandbox)
{
    if (sandbox->state == SANDBOX_PAUSED && sandbox->calls > 0)
        link_freeze(&sandbox->instance.link, FREEZE_COMMANDS, NULL);
}

void sandbox_prepare_shutdown(struct sandbox *sandbox)
{
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    wake_helpers(sandbox);
    pthread_mutex_unlock(&sandbox->lock);
    processes_interrupt(&sandbox->processes);
}

static void end_calls(struct sandbox *sandbox)
{
    sandbox_await_snapshot(sandbox);
    wake_helpers(sandbox);
    while (sandbox->calls > 0) {
        sandbox->is_closing = true;
        for (struct exec *exec = sandbox->execs; exec; exec = exec->next)
            cordon_request_cancel(exec->request);
        pthread_cond_wait(&sandbox->call_ended, &sandbox->lock);
    }
    sandbox_await_snapshot(sandbox);
    processes_settle(&sandbox->processes);
    sandbox->is_closing = false;
}

/* Closes the sandbox if it is open, and completes its own report. */
static void conclude(struct sandbox *sandbox)
{
    struct report *report = &sandbox->report;
    if (report->id)
        return;
    auto_error cordon_error *cause = NULL;
    sandbox->instance.needs_totals = true;
    if (sandbox_is_open(sandbox))
        sandbox_measure(sandbox);
    sandbox_close(sandbox);
    log_traffic(sandbox);
    stage_release(take(sandbox->stage));
    sandbox_describe(sandbox, report);
    network_describe(sandbox->network, &report->traffic);
    /* Lost work comes first, and the cause of the end is then a warning. */
    report_fail(report, &sandbox->download_error);
    error_copy(&cause, sandbox->failure);
    if (!cause)
        network_is_recorded(sandbox->network, &cause);
    report_fail(report, &cause);
}

static cordon_result *shut_down(cordon_sandbox *handle, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    cordon_result *result = NULL;
    pthread_mutex_lock(&sandbox->lock);
    end_calls(sandbox);
    if (sandbox_check(sandbox, 0, NULL))
        sandbox_download(sandbox);
    if (sandbox_is_open(sandbox) && sandbox->download_error && sandbox->download_error->cause == CAUSE_NOT_SAVED) {
        sandbox->has_downloaded = false;
        error_prefix(&sandbox->download_error, "the sandbox stays up, since it has the only copy of its changes");
        error_mark_retryable(&sandbox->download_error);
        error_move(error, &sandbox->download_error);
    } else {
        conclude(sandbox);
        sandbox->has_told_end = true;
        result = result_new(&sandbox->report, error);
    }
    pthread_mutex_unlock(&sandbox->lock);
    return result;
}

static void close_handle(cordon_sandbox *handle)
{
    struct sandbox *sandbox = sandbox_of(handle);
    pthread_mutex_lock(&sandbox->lock);
    end_calls(sandbox);
    if (sandbox->state != SANDBOX_PLANNED && !sandbox->report.id) {
        sandbox_check(sandbox, 0, NULL);
        bool is_news = sandbox->download_error || !sandbox->has_told_end;
        conclude(sandbox);
        if (is_news)
            log_error(&sandbox->log, sandbox->report.error);
    }
    pthread_mutex_unlock(&sandbox->lock);
    lender_stop(sandbox->lender);
    loop_remove(&sandbox->watch);
    poller_close(&sandbox->poller);
    processes_free(&sandbox->processes);
    sandbox_free(sandbox);
    cordon_config_free(sandbox->config);
    free(sandbox);
}

static bool open_sandbox(struct sandbox *sandbox, cordon_error **error)
{
    sandbox->uses_loop = sandbox->policy.is_long_lived = true;
    if (sandbox->state == SANDBOX_PLANNED && !sandbox_open(sandbox, -1, error))
        return false;
    audit_get_run(sandbox->audit, sandbox->audit_id);
    sandbox->handle.directory = sandbox->plan.directory;
    sandbox->handle.home = variables_get(&sandbox->plan.env, "HOME");
    if (!poller_open(&sandbox->poller))
        return fail_errno(error, "cannot watch the sandbox");
    sandbox->watch = (struct loop_watch){sandbox->poller.fd, serve, .context = sandbox};
    return arm(sandbox, error) && (loop_add(&sandbox->watch) || fail_errno(error, "cannot start the event loop")) &&
           lender_start(&sandbox->lender, sandbox, error);
}

/* A sandbox that was refused goes into the audit log as a refused run does, with no program. */
static void record_refusal(struct sandbox *sandbox, cordon_error *cause)
{
    struct report report = {.error = cause,
                            .outcome = outcome_of_error(cause),
                            .exit_code = EXIT_REFUSED,
                            .started_at = sandbox->report.started_at};
    auto_error cordon_error *unrecorded = NULL;
    sandbox_describe(sandbox, &report);
    if (audit_run_start(sandbox->audit, &report, "", &unrecorded))
        audit_run_end(sandbox->audit, &report, &unrecorded);
    if (unrecorded && cause->cause != CAUSE_AUDIT)
        log_warning(&sandbox->log, "%s", unrecorded->message);
}

/* NULL only if memory ran out. Otherwise cause says whether it may be opened. */
static struct sandbox *prepare_new(const cordon_config *config, cordon_error **cause)
{
    cordon_config *copy = config ? cordon_config_copy(config) : cordon_config_new();
    struct sandbox *sandbox = copy ? malloc(sizeof *sandbox) : NULL;
    if (!sandbox) {
        cordon_config_free(copy);
        return NULL;
    }
    bool is_prepared = sandbox_prepare(sandbox, copy, &(struct call_choices){0}, cause);
    is_prepared &= audit_open(&sandbox->audit, sandbox->policy.audit, sandbox->caller_log, cause);
    if (!is_prepared)
        error_set(cause, ERROR_SYSTEM, "the sandbox could not be prepared");
    sandbox->config = copy;
    return sandbox;
}

cordon_sandbox *long_lived_open(struct sandbox_pool *pool, const cordon_config *config, cordon_error **error)
{
    static const struct handle_calls calls = {.exec = long_lived_exec,
                                              .take_helper = take_helper,
                                              .give_helper = give_helper,
                                              .update_stage = update_stage,
                                              .pause = long_lived_pause,
                                              .snapshot = long_lived_snapshot,
                                              .change_network = long_lived_change_network,
                                              .ask_processes = long_lived_ask_processes,
                                              .check = check,
                                              .shutdown = shut_down,
                                              .close = close_handle};
    auto_error cordon_error *cause = NULL;
    struct sandbox *sandbox = sandbox_pool_take(pool, &(struct order){config, .is_long_lived = true});
    if (!sandbox && !(sandbox = prepare_new(config, &cause))) {
        error_set_no_memory(error);
        return NULL;
    }
    processes_init(&sandbox->processes, sandbox->policy.sandbox ? sandbox->caller_log : NULL);
    sandbox->handle.calls = &calls;
    if (!cause && open_sandbox(sandbox, &cause))
        return &sandbox->handle;
    record_refusal(sandbox, cause);
    error_move(error, &cause);
    close_handle(&sandbox->handle);
    return NULL;
}

cordon_sandbox *cordon_sandbox_open(const cordon_config *config, cordon_error **error)
{
    return long_lived_open(NULL, config, error);
}
