/* An exec's place in its sandbox, its audit events and its report. exec_poll.c runs the command. */
#include "sandbox/exec.h"

#include "base/clock.h"
#include "report/audit_run.h"
#include "report/obstacles.h"
#include "report/result.h"
#include "wasm/verdict.h"

static void add_notice(void *context, cordon_log_level level, const char *line)
{
    struct exec *exec = context;
    struct sandbox *sandbox = exec->sandbox;
    pthread_mutex_lock(&sandbox->log_lock);
    notices_add(&exec->report.notices, level, line);
    pthread_mutex_unlock(&sandbox->log_lock);
}

static void keep_line(void *context, cordon_log_level level, const char *line)
{
    const struct sandbox *sandbox = ((struct exec *)context)->sandbox;
    add_notice(context, level, line);
    if (sandbox->caller_log->callback)
        sandbox->caller_log->callback(sandbox->caller_log->context, level, line);
}

void exec_init(struct exec *exec, const struct exec_calls *calls, struct sandbox *sandbox, cordon_request *request)
{
    *exec = (struct exec){
        .handle = {calls, .is_done = true, .poller = NO_POLLER},
        .sandbox = sandbox,
        .request = request,
        .log = {keep_line, .context = exec},
        .report = {.log = &exec->log, .started_at = clock_now()},
        .input = {.pipe = -1},
        .outputs = {NO_OUTPUT, NO_OUTPUT},
    };
}

void exec_free(struct exec *exec)
{
    input_close(&exec->input);
    output_close(&exec->outputs[0]);
    output_close(&exec->outputs[1]);
    report_free(&exec->report);
}

/* Network events carry the id of the command that runs, if there is exactly one; else the sandbox's own. */
static void choose_audit_id(struct sandbox *sandbox)
{
    const struct exec *first = sandbox->execs;
    audit_set_run(sandbox->audit, first && !first->next ? first->audit_id : sandbox->audit_id);
}

void exec_join(struct exec *exec)
{
    struct sandbox *sandbox = exec->sandbox;
    sandbox_describe(sandbox, &exec->report);
    exec->report.plan = NULL; /* until the command is sent, no guarantee was applied to it */
    exec->plan = sandbox->plan;
    exec->before = sandbox->report.usage;
    exec->paused_time = sandbox->paused_time;
    exec->had_company = sandbox->execs || sandbox->has_background;
    for (struct exec *other = sandbox->execs; other; other = other->next)
        other->had_company = true;

    exec->report.traffic.capped = sandbox->report.traffic.capped;
    exec->report.traffic.next = sandbox->report.traffic.next;
    sandbox->report.traffic.next = &exec->report.traffic;

    pthread_mutex_lock(&sandbox->log_lock);
    exec->report.notices = sandbox->report.notices;
    sandbox->report.notices = (struct notices){.next = &exec->report.notices};
    pthread_mutex_unlock(&sandbox->log_lock);
    exec->next = sandbox->execs;
    sandbox->execs = exec;
}

void exec_leave(struct exec *exec)
{
    struct sandbox *sandbox = exec->sandbox;
    struct exec **entry = &sandbox->execs;
    struct report *before = &sandbox->report;
    for (; *entry && *entry != exec; entry = &(*entry)->next)
        before = &(*entry)->report;
    *entry = exec->next;
    before->traffic.next = exec->report.traffic.next;
    network_describe(sandbox->network, &exec->report.traffic);
    pthread_mutex_lock(&sandbox->log_lock);
    before->notices.next = exec->report.notices.next;
    pthread_mutex_unlock(&sandbox->log_lock);
    choose_audit_id(sandbox);
}

bool exec_record_start(struct exec *exec, cordon_error **error)
{
    const struct strings *argv = &exec->request->argv;
    audit_set_run(exec->sandbox->audit, exec->audit_id);
    exec->start_is_recorded = exec->start_is_recorded || audit_run_start(exec->sandbox->audit, &exec->report,
                                                                         argv->count ? argv->items[0] : "", error);
    choose_audit_id(exec->sandbox);
    return exec->start_is_recorded;
}

bool exec_record_end(struct exec *exec, cordon_error **error)
{
    if (!exec_record_start(exec, error))
        return false;
    audit_set_run(exec->sandbox->audit, exec->audit_id);
    bool is_recorded = audit_run_end(exec->sandbox->audit, &exec->report, error);
    choose_audit_id(exec->sandbox);
    return is_recorded;
}

void exec_refuse(struct exec *exec, cordon_error **cause, cordon_error **error)
{
    struct sandbox *sandbox = exec->sandbox;
    struct report *report = &exec->report;
    auto_error cordon_error *unrecorded = NULL;
    error_move(&report->error, cause);
    report->outcome = outcome_of_error(report->error);
    report->exit_code = EXIT_REFUSED;
    pthread_mutex_lock(&sandbox->lock);
    /* That the refusal could not be recorded matters less than its cause. */
    if (!exec_record_end(exec, &unrecorded) && report->error->cause != CAUSE_AUDIT)
        log_warning(&exec->log, "%s", unrecorded->message);
    exec_leave(exec);
    pthread_mutex_unlock(&sandbox->lock);
    exec_deliver_notices(exec);
    error_move(error, &report->error);
}

void exec_conclude(struct exec *exec)
{
    struct report *report = &exec->report;
    struct command_end *end = &exec->end;
    struct wasm *wasm = exec->sandbox->wasm;
    end->program = wasm ? NULL : exec->request->argv.items[0];
    end->timeout_name = exec->request->timeout_name;
    end->exec_errno = exec->command.exec_errno;
    end->last_signal = exec->request->last_signal;
    end->write_errno = exec->outputs[0].write_errno ? exec->outputs[0].write_errno : exec->outputs[1].write_errno;
    end->captures[0] = &exec->outputs[0].capture;
    end->captures[1] = &exec->outputs[1].capture;
    end->argv = &exec->request->argv;
    obstacles_log(&report->traffic, report->policy, &exec->log);
    traffic_log_announced(&report->traffic, report->policy, &(struct log){add_notice, .context = exec});
    traffic_log(&report->traffic, report->policy, &exec->log);
    verdict_reach(report, end);
    if (wasm)
        wasm_judge(wasm, report, end->exit.status);
    verdict_explain(report, end);
}

cordon_result *exec_result(struct exec *exec, cordon_error **error)
{
    for (size_t i = 0; i < 2; i++) {
        const struct output *output = &exec->outputs[i];
        exec->report.captures[i] = output->destination == TO_CAPTURE ? &output->capture : NULL;
        exec->report.output_bytes[i] = output->total;
    }
    exec_deliver_notices(exec);
    return result_new(&exec->report, error);
}

void exec_deliver_notices(struct exec *exec)
{
    const struct notices *notices = &exec->report.notices;
    while (exec->request->notice_log.callback) {
        pthread_mutex_lock(&exec->sandbox->log_lock);
        struct notice next =
            exec->delivered < notices->list.count ? notices->list.items[exec->delivered++] : (struct notice){0};
        pthread_mutex_unlock(&exec->sandbox->log_lock);
        if (!next.text)
            return;
        log_line(&exec->request->notice_log, next.level, "%s", next.text);
    }
}
