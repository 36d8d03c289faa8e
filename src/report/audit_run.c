#include "report/audit_run.h"

#include "base/clock.h"

#include <string.h>

#define PROGRAM_NAME_LIMIT 256

bool audit_run_start(struct audit *audit, const struct report *report, const char *program, cordon_error **error)
{
    if (!audit)
        return true;
    /* A shell line or an assignment that was given as the program by mistake holds arguments. */
    size_t length = strcspn(program, " \t\n=?");
    struct audit_event event = audit_begin(audit, "start");
    json_put_text(&event.failed, event.fields, "sandbox", report->id);
    json_put_text(&event.failed, event.fields, "backend", report->backend);
    json_put_text(&event.failed, event.fields, "policy", report->policy->name);
    json_put_text(&event.failed, event.fields, "workspace", report->policy->workspace);
    json_put_bytes(&event.failed, event.fields, "program", program,
                   length < PROGRAM_NAME_LIMIT ? length : PROGRAM_NAME_LIMIT);
    json_put_number(&event.failed, event.fields, "uid", geteuid());
    json_put_number(&event.failed, event.fields, "pid", getpid());
    return audit_record(audit, &event, error);
}

bool audit_run_end(struct audit *audit, const struct report *report, cordon_error **error)
{
    if (!audit)
        return true;
    struct audit_event event = audit_begin(audit, "end");
    json_put_text(&event.failed, event.fields, "outcome", outcome_name(report->outcome));
    json_put_number(&event.failed, event.fields, "exit_code", report->exit_code);
    json_put_milliseconds(&event.failed, event.fields, "duration_ms", clock_now() - report->started_at);
    /* Only the code: a message may quote a value that the caller gave. */
    json_put_text(&event.failed, event.fields, "error", report->error ? cordon_error_code(report->error) : NULL);
    return audit_record(audit, &event, error);
}
