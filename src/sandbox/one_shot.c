#include "sandbox/one_shot.h"

#include "wasm/verdict.h"

static bool prepare(struct sandbox *sandbox, const cordon_config *config, const cordon_request *request,
                    cordon_error **error)
{
    /* A request that is at fault is named first, but its refusal still goes into the policy's audit log. */
    bool is_sound = request_check(request, error);
    if (!sandbox_prepare(sandbox, config, &request->choices, error) || !is_sound)
        return false;
    sandbox->policy.limits.timeout = request_timeout(request, sandbox->policy.limits.timeout);
    return !request->is_wasm || (sandbox->wasm = wasm_prepare(&sandbox->arena, &sandbox->policy, config,
                                                              request->argv.items[0], request->fuel, error));
}

static struct sandbox *take_ready(struct sandbox_pool *pool, const cordon_config *config, const cordon_request *request)
{
    if (!pool || request->is_wasm || request->choices.mirrors || !request_check(request, NULL))
        return NULL;
    return sandbox_pool_take(pool, &(struct order){config, request->choices, .request = request});
}

bool one_shot_start(struct one_shot *run, const cordon_config *config, struct sandbox_pool *pool, bool may_use_loop,
                    cordon_error **error)
{
    struct exec *exec = &run->exec;
    struct sandbox *ready = take_ready(pool, config, exec->request);
    struct sandbox *sandbox = exec->sandbox = ready ? ready : &run->own;
    run->pool = ready ? pool : NULL;
    auto_error cordon_error *cause = NULL;
    bool is_prepared = true;
    if (!ready) {
        is_prepared = prepare(sandbox, config, exec->request, &cause);
        is_prepared &= audit_open(&sandbox->audit, sandbox->policy.audit, config_log(config), &cause);
        sandbox->is_one_shot = true;
        sandbox->uses_loop = may_use_loop;
    }
    audit_get_run(sandbox->audit, exec->audit_id);
    exec->link = &sandbox->instance.link;

    bool is_open =
        is_prepared && !exec_is_given_up(exec) && (ready || sandbox_open(sandbox, exec->request->wake_fd, &cause));
    exec_join(exec);
    if (is_prepared && exec_is_given_up(exec))
        return true;
    if (!is_open || !exec_record_start(exec, &cause)) {
        exec_refuse(exec, &cause, error);
        return false;
    }
    sandbox_expect_writes(sandbox);
    exec_spawn(exec);
    return true;
}

/* The sandbox goes as soon as the command has ended, and does not wait for a slow reader of its output. */
static void close_sandbox(struct one_shot *run)
{
    struct exec *exec = &run->exec;
    struct sandbox *sandbox = exec->sandbox;
    if (exec->end.has_exited && sandbox->wasm)
        wasm_fetch_verdict(sandbox->wasm, exec->link);
    if (exec->report.plan)
        sandbox_measure(sandbox);
    cordon_error **error = &exec->report.error;
    if (sandbox->instance.loss && !exec->end.has_exited && !sandbox->report.usage.memory_kills) {
        if (*error && (*error)->code == ERROR_PROTOCOL)
            error_clear(error);
        error_move(error, &sandbox->instance.loss);
    }
    /* A stage can be read or mounted again only once its overlay is gone. */
    sandbox->instance.is_empty = exec->end.has_exited && !sandbox->stage;
    /* With an image from the store, the teardown also gives the workspace's files back to their owner. */
    sandbox->defers_teardown = run->pool && sandbox->instance.is_empty && !sandbox->plan.root.layers.count;
    /* Nothing that a failed atomic run wrote is kept, unless a stage is named. */
    if (sandbox->policy.atomic && !sandbox->policy.stage && exec->end.has_exited && exec->end.exit.status != 0)
        sandbox->search.is_due = false;
    sandbox_close(sandbox);
    exec->report.usage = sandbox->report.usage;
    exec->report.planted = sandbox->report.planted;
    sandbox->report.planted = (struct planted){0};
}

cordon_result *one_shot_finish(struct one_shot *run, cordon_error **error)
{
    struct exec *exec = &run->exec;
    struct sandbox *sandbox = exec->sandbox;
    struct report *report = &exec->report;
    while (exec->is_running)
        exec_wait(&exec->handle, NULL);
    close_sandbox(run);
    while (!exec->handle.is_done)
        exec_wait(&exec->handle, NULL);

    exec_conclude(exec);
    /* An outcome such as a time-out stays, since it is why the command ended. */
    if (report->outcome == OUTCOME_EXITED || report->outcome == OUTCOME_SIGNALED)
        report_fail(report, &sandbox->download_error);
    log_error(&exec->log, sandbox->download_error);

    auto_error cordon_error *cause = NULL;
    if (sandbox->policy.atomic)
        stage_conclude(sandbox->stage, report->outcome == OUTCOME_EXITED && report->exit_code == 0, &cause);
    report_fail(report, &cause);
    stage_release(take(sandbox->stage));
    network_is_recorded(sandbox->network, &cause);
    report_fail(report, &cause);
    exec_record_end(exec, &cause);
    report_fail(report, &cause);
    exec_leave(exec);
    return exec_result(exec, error);
}

void one_shot_free(struct one_shot *run)
{
    struct sandbox *sandbox = run->exec.sandbox;
    exec_free(&run->exec);
    if (run->pool && sandbox->defers_teardown && sandbox_pool_retire(run->pool, sandbox)) {
        run->own.instance.exiting = NO_PROCESS;
        return;
    }
    sandbox_free(sandbox);
    if (sandbox == &run->own)
        return;
    run->own.instance.exiting = sandbox->instance.exiting;
    cordon_config_free(sandbox->config);
    free(sandbox);
}
