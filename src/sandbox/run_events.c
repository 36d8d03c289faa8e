#include "sandbox/run_events.h"

#include "base/clock.h"
#include "sandbox/result.h"
#include "sandbox/verdict.h"

#include <string.h>

#define PROGRAM_NAME_LIMIT 256

bool run_record_start(struct run *run, cordon_error **error)
{
    const struct sandbox *sandbox = run->sandbox;
    const struct backend *backend = sandbox->instance.backend;
    if (!sandbox->audit || run->start_is_recorded)
        return true;
    /* A shell line or an assignment that was given as the program by mistake holds arguments. */
    const char *program = run->request->argv.count ? run->request->argv.items[0] : "";
    size_t length = strcspn(program, " \t\n=?");

    struct audit_event event = audit_begin(sandbox->audit, "start");
    json_put_text(&event.failed, event.fields, "sandbox", backend ? sandbox->instance.id : NULL);
    json_put_text(&event.failed, event.fields, "backend", backend ? backend->name : NULL);
    json_put_text(&event.failed, event.fields, "policy", sandbox->policy.name);
    json_put_text(&event.failed, event.fields, "workspace", sandbox->policy.workspace);
    json_put_bytes(&event.failed, event.fields, "program", program,
                   length < PROGRAM_NAME_LIMIT ? length : PROGRAM_NAME_LIMIT);
    json_put_number(&event.failed, event.fields, "uid", geteuid());
    json_put_number(&event.failed, event.fields, "pid", getpid());
    run->start_is_recorded = audit_record(sandbox->audit, &event, error);
    return run->start_is_recorded;
}

bool run_record_end(struct run *run, const cordon_error *cause, cordon_error **error)
{
    struct audit *audit = run->sandbox->audit;
    if (!audit)
        return true;
    if (!run_record_start(run, error))
        return false;
    const cordon_error *problem = cause ? cause : run->error;
    struct audit_event event = audit_begin(audit, "end");
    json_put_text(&event.failed, event.fields, "outcome", outcome_name(cause ? outcome_of_error(cause) : run->outcome));
    json_put_number(&event.failed, event.fields, "exit_code", cause ? EXIT_REFUSED : run->exit_code);
    json_put_milliseconds(&event.failed, event.fields, "duration_ms", clock_now() - run->started_at);
    /* Only the code: a message may quote a value that the caller gave. */
    json_put_text(&event.failed, event.fields, "error", problem ? cordon_error_code(problem) : NULL);
    return audit_record(audit, &event, error);
}
