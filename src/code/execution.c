/* The life of one program: a worker from the pool, the conversation with it, the audit lines and the report. */
#include "base/clock.h"
#include "base/text.h"
#include "code/handles.h"
#include "report/result.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>

struct execution {
    cordon_code *code;
    cordon_program *program;
    struct session *session;
    struct worker *worker; /* NULL if the program was cancelled before it had one */
    struct audit *audit;
    cordon_error *failure; /* cordon's own */
    int64_t started_at;
};

static const struct verdict {
    enum outcome outcome;
    int exit_code;
    const char *kind;
} verdicts[] = {
    [ENDING_RESULT] = {OUTCOME_EXITED, 0, NULL},
    [ENDING_THROWN] = {OUTCOME_EXITED, 1, "js_error"},
    [ENDING_TIMEOUT] = {OUTCOME_TIMEOUT, EXIT_TIMEOUT, "timeout"},
    [ENDING_HEAP] = {OUTCOME_OUT_OF_MEMORY, EXIT_SIGNAL_BASE + SIGKILL, "heap_limit"},
    [ENDING_EXECUTION] = {OUTCOME_EXITED, 1, "execution"},
    [ENDING_CANCELLED] = {OUTCOME_CANCELLED, EXIT_SIGNAL_BASE + SIGINT, "execution"},
};

static struct verdict verdict_of(const struct execution *execution)
{
    return execution->failure ? (struct verdict){outcome_of_error(execution->failure), EXIT_REFUSED, "execution"}
                              : verdicts[execution->session->router.ending];
}

static bool record_start(struct execution *execution)
{
    if (!execution->audit)
        return true;
    const cordon_program *program = execution->program;
    struct audit_event event = audit_begin(execution->audit, "program_start");
    json_put_text(&event.failed, event.fields, "language", program->language == LANGUAGE_JS ? "js" : "python");
    json_put_bool(&event.failed, event.fields, "search", program->is_search);
    json_put_number(&event.failed, event.fields, "code_bytes", (int64_t)strlen(program->source));
    return audit_record(execution->audit, &event, &execution->failure);
}

/* A URI is an argument, and so is a name that the catalog does not hold: a program can put any text in either. */
static bool record_call(void *context, const struct routed_call *call)
{
    struct execution *execution = context;
    if (!execution->audit)
        return true;
    bool is_known = strings_contain(&execution->session->router.catalog.servers, call->server);
    struct audit_event event = audit_begin(execution->audit, call->is_resource ? "resource_read" : "tool_call");
    json_put_text(&event.failed, event.fields, "server", is_known ? call->server : NULL);
    if (!call->is_resource)
        json_put_text(&event.failed, event.fields, "tool", call->tool ? call->name : NULL);
    json_put_text(&event.failed, event.fields, "refusal", call->refusal);
    return audit_record(execution->audit, &event, &execution->failure);
}

static void record_end(struct execution *execution)
{
    if (!execution->audit)
        return;
    struct verdict verdict = verdict_of(execution);
    struct audit_event event = audit_begin(execution->audit, "program_end");
    json_put_text(&event.failed, event.fields, "outcome", outcome_name(verdict.outcome));
    json_put_number(&event.failed, event.fields, "exit_code", verdict.exit_code);
    json_put_text(&event.failed, event.fields, "error_kind", verdict.kind);
    json_put_number(&event.failed, event.fields, "tool_calls", (int64_t)execution->session->router.calls);
    json_put_milliseconds(&event.failed, event.fields, "duration_ms", clock_now() - execution->started_at);
    audit_record(execution->audit, &event, &execution->failure);
}

static void dispatch_call(void *context, const struct routed_call *call)
{
    session_dispatch(((struct execution *)context)->session, call);
}

static void note_exit(struct execution *execution)
{
    struct router *router = &execution->session->router;
    auto_buffer struct buffer cause = BUFFER_UP_TO(16 << 10);
    bool is_late = clock_now() > router->deadline;
    if (worker_explain_exit(execution->worker, &cause))
        router_end_out_of_memory(router);
    if (is_late)
        router_end_late(router);
    router_end(router, ENDING_EXECUTION, "worker exited without sending result%s (%s)",
               router->in.length ? ", in the middle of a frame" : "", buffer_text(&cause));
}

enum watched {
    WATCHED_FRAMES,
    WATCHED_ROOM,
    WATCHED_STDERR,
    WATCHED_LINK,
    WATCHED_WAKE,
    WATCHED_CANCEL,
    WATCHED_COUNT,
};

/* Called with the session's lock, which it gives up while it waits. */
static void step(struct execution *execution)
{
    struct session *session = execution->session;
    struct router *router = &session->router;
    struct worker *worker = execution->worker;
    struct pollfd watched[WATCHED_COUNT] = {
        [WATCHED_FRAMES] = {.fd = worker->command.stdio[STDOUT_FILENO], .events = POLLIN},
        [WATCHED_ROOM] = {.fd = session_flush(session) ? session->to_worker : -1, .events = POLLOUT},
        [WATCHED_STDERR] = {.fd = worker->command.stdio[STDERR_FILENO], .events = POLLIN},
        [WATCHED_LINK] = {.fd = worker->sandbox.instance.link.fd, .events = POLLIN},
        [WATCHED_WAKE] = {.fd = session->wake_fd, .events = POLLIN},
        [WATCHED_CANCEL] = {.fd = execution->program->cancel_fd, .events = POLLIN},
    };
    int64_t last_moment = router->deadline + WORKER_GRACE;
    char chunk[64 << 10];
    pthread_mutex_unlock(&session->lock);
    if (poll(watched, WATCHED_COUNT, deadline_timeout(last_moment)) < 0 && errno != EINTR)
        error_set_errno(&execution->failure, "cannot wait for the worker");
    bool has_news = watched[WATCHED_FRAMES].revents || watched[WATCHED_LINK].revents;
    ssize_t count = has_news ? read(watched[WATCHED_FRAMES].fd, chunk, sizeof chunk) : -1;
    if (watched[WATCHED_STDERR].revents)
        worker_read_stderr(worker);
    if (watched[WATCHED_WAKE].revents)
        eventfd_read(session->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&session->lock);

    int64_t now = clock_now();
    if (execution->program->is_cancelled)
        router_end(router, ENDING_CANCELLED, "the program was cancelled");
    else if (count > 0)
        router_feed(router, chunk, (size_t)count, now);
    else if (count == 0 || watched[WATCHED_LINK].revents)
        note_exit(execution);
    if (now >= last_moment)
        router_end_late(router);
}

static void converse(struct execution *execution)
{
    struct session *session = execution->session;
    pool_report(&execution->code->pools[execution->program->language], &execution->code->log);
    list_each (notice, &execution->worker->sandbox.report.notices.list)
        log_line(&execution->code->log, notice->level, "%s", notice->text);
    pthread_mutex_lock(&session->lock);
    session->to_worker = execution->worker->command.stdio[STDIN_FILENO];
    session->router.deadline = deadline_in((int64_t)session->router.settings.timeout_ms * MILLISECOND);
    while (!session->router.ending && !execution->failure)
        step(execution);
    pthread_mutex_unlock(&session->lock);
}

static void write_streams(const struct router *router, struct capture *streams)
{
    char dropped[64];
    capture_add(&streams[1], buffer_text(&router->logs), router->logs.length);
    if (router->dropped_logs &&
        text_format(dropped, sizeof dropped, "[%" PRIu64 " log messages were dropped]\n", router->dropped_logs))
        capture_add(&streams[1], dropped, strlen(dropped));
    if (!router->ending)
        return;
    struct capture *last = &streams[router->ending != ENDING_RESULT];
    capture_add(last, buffer_text(&router->conclusion), router->conclusion.length);
    capture_add(last, "\n", 1);
}

/* Adds the member "code" to the usual report. */
static void write_report(struct buffer *json, const char *usual, const struct router *router, const char *kind)
{
    bool has_result = router->ending == ENDING_RESULT;
    const char *conclusion = buffer_text(&router->conclusion);
    buffer_append(json, usual, strlen(usual) - 1);
    buffer_format(json, ",\"code\":{\"result\":%s,\"error\":", has_result ? conclusion : "null");
    span_quote(json, has_result ? NULL : conclusion);
    buffer_append_text(json, ",\"error_kind\":");
    span_quote(json, kind);
    buffer_format(json, ",\"logs\":[%s],\"tool_calls\":%" PRIu64 "}}", buffer_text(&router->log_list), router->calls);
}

static cordon_result *conclude(struct execution *execution, cordon_error **error)
{
    const struct router *router = &execution->session->router;
    struct verdict verdict = verdict_of(execution);
    struct sandbox *sandbox = execution->worker ? &execution->worker->sandbox : NULL;
    struct report report = {0};
    if (sandbox) {
        sandbox_measure(sandbox);
        report = sandbox->report; /* a worker serves one program, so its sandbox's report is the program's */
        sandbox_describe(sandbox, &report);
    }
    report.started_at = execution->started_at;
    report.outcome = verdict.outcome;
    report.exit_code = verdict.exit_code;
    report.error = execution->failure;

    struct capture streams[2] = {capture_new(CAPTURE_LIMIT), capture_new(CAPTURE_LIMIT)};
    write_streams(router, streams);
    for (size_t i = 0; i < 2; i++) {
        report.captures[i] = &streams[i];
        report.output_bytes[i] = streams[i].total;
    }
    cordon_result *result = result_new(&report, error);
    auto_buffer struct buffer json = BUFFER_UP_TO(8 * CAPTURE_LIMIT);
    if (result)
        write_report(&json, cordon_result_json(result), router, verdict.kind);
    bool is_whole = !json.failed && !router->conclusion.failed;
    if (result && is_whole) {
        result_replace_report(result, take(json.bytes));
    } else {
        cordon_result_free(take(result));
        error_set_no_memory(error);
    }
    capture_free(&streams[0]);
    capture_free(&streams[1]);
    error_clear(&execution->failure);
    return result;
}

static bool prepare(struct execution *execution)
{
    cordon_code *code = execution->code;
    struct router *router = &execution->session->router;
    pthread_mutex_lock(&code->lock);
    bool is_described = catalog_describe(&code->catalog, &code->arena, &execution->failure);
    *router = (struct router){.settings = code->settings,
                              .catalog = code->catalog,
                              .stash = &code->stash,
                              .hooks = {record_call, dispatch_call, execution},
                              .is_search = execution->program->is_search};
    pthread_mutex_unlock(&code->lock);
    return audit_open(&execution->audit, code->machine.audit, &code->log, &execution->failure) &&
           record_start(execution) && is_described &&
           router_begin(router, execution->program->source, &execution->failure);
}

cordon_result *cordon_code_run(cordon_code *code, cordon_program *program, cordon_error **error)
{
    if (!code || !program) {
        error_set(error, ERROR_INVALID, "an argument is NULL");
        return NULL;
    }
    struct execution execution = {code, program, session_new(&code->thread_pool, error), .started_at = clock_now()};
    if (!execution.session)
        return NULL;
    struct slot *slot = NULL;
    bool is_prepared = prepare(&execution);
    if (is_prepared && !program->is_cancelled)
        slot = pool_take(&code->pools[program->language], program->cancel_fd, &execution.failure);
    if (slot) {
        execution.worker = slot->worker;
        converse(&execution);
    } else if (is_prepared && program->is_cancelled) {
        error_clear(&execution.failure);
        router_end(&execution.session->router, ENDING_CANCELLED, "the program was cancelled");
    }
    session_end(execution.session);
    record_end(&execution);
    cordon_result *result = slot || !execution.failure ? conclude(&execution, error) : NULL;
    error_move(error, &execution.failure);
    audit_close(execution.audit);
    session_release(execution.session);
    if (slot)
        pool_give_back(slot);
    return result;
}
