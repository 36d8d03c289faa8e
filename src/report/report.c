#include "report/report.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const outcome_names[] = {
    [OUTCOME_EXITED] = "exited",           [OUTCOME_SIGNALED] = "signaled",
    [OUTCOME_TIMEOUT] = "timeout",         [OUTCOME_OUT_OF_MEMORY] = "out_of_memory",
    [OUTCOME_CPU_TIME] = "cpu_time",       [OUTCOME_CANCELLED] = "cancelled",
    [OUTCOME_REFUSED] = "refused",         [OUTCOME_FAILED] = "failed",
    [OUTCOME_OUT_OF_FUEL] = "out_of_fuel", [OUTCOME_TRAPPED] = "trapped",
    [OUTCOME_OUT_OF_DISK] = "out_of_disk",
};

const char *outcome_name(enum outcome outcome)
{
    return outcome_names[outcome];
}

enum outcome outcome_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(outcome_names); i++)
        if (text_equal(outcome_names[i], name))
            return (enum outcome)i;
    return OUTCOME_FAILED;
}

enum outcome outcome_of_error(const cordon_error *error)
{
    bool is_refusal = error->code == ERROR_INVALID || error->code == ERROR_DISABLED || error->code == ERROR_DENIED ||
                      error->code == ERROR_NOT_FOUND || error->code == ERROR_UNSUPPORTED;
    return is_refusal ? OUTCOME_REFUSED : OUTCOME_FAILED;
}

void report_suggest(struct report *report, const char *format, ...)
{
    char line[LOG_LINE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    report->suggests_flag = true;
    log_notice(report->log, "%s%s", line, where_flags_go(report->policy));
}

void report_fail(struct report *report, cordon_error **cause)
{
    if (!*cause)
        return;
    if (report->error && !(report->error->cause == CAUSE_AUDIT && (*cause)->cause == CAUSE_AUDIT))
        log_error(report->log, *cause);
    report->outcome = OUTCOME_FAILED;
    report->exit_code = EXIT_REFUSED;
    error_move(&report->error, cause);
}

void report_guarantees(bool *failed, json_object *parent, const struct guarantees *guarantees)
{
    json_object *list = json_put_array(failed, parent, "guarantees");
    list_each (guarantee, guarantees) {
        json_object *entry = json_put_object(failed, list, NULL);
        json_put_text(failed, entry, "name", guarantee->name);
        json_put_text(failed, entry, "level", level_name(guarantee->level));
        json_put_text(failed, entry, "mechanism", guarantee->mechanism);
    }
}

void report_error(bool *failed, json_object *report, const cordon_error *error)
{
    if (!error) {
        json_put_text(failed, report, "error", NULL);
        return;
    }
    json_object *entry = json_put_object(failed, report, "error");
    json_put_text(failed, entry, "code", cordon_error_code(error));
    json_put_text(failed, entry, "message", error->message);
    json_put_text(failed, entry, "hint", error->hint);
    json_put_bool(failed, entry, "retryable", error->retryable);
}

/* Every report has every key, so that a reader needs no special case for a run that never began. */
char *report_to_json(const struct report *report, const struct buffer texts[3], bool is_truncated)
{
    static const char *const text_keys[] = {"stdout", "stderr", "output"};
    auto_json json_object *json = json_object_new_object();
    bool failed = false;
    json_put_number(&failed, json, "version", REPORT_VERSION);
    json_put_text(&failed, json, "id", report->id);
    json_put_text(&failed, json, "backend", report->backend);
    json_put_text(&failed, json, "policy", report->policy ? report->policy->name : NULL);
    json_put_text(&failed, json, "home", report->policy ? report->policy->home : NULL);
    json_put_number(&failed, json, "attempts", report->attempts);
    json_put_text(&failed, json, "outcome", outcome_names[report->outcome]);
    json_put_number(&failed, json, "exit_code", report->exit_code);
    if (report->signal)
        json_put_number(&failed, json, "signal", report->signal);
    else
        json_put_text(&failed, json, "signal", NULL);
    json_put_milliseconds(&failed, json, "duration_ms", report->started_at ? clock_now() - report->started_at : 0);

    for (size_t i = 0; i < COUNT_OF(text_keys); i++)
        json_put_bytes(&failed, json, text_keys[i], buffer_text(&texts[i]), texts[i].length);
    json_put_bool(&failed, json, "truncated", is_truncated);
    json_put_number(&failed, json, "stdout_bytes", (int64_t)report->output_bytes[0]);
    json_put_number(&failed, json, "stderr_bytes", (int64_t)report->output_bytes[1]);

    json_object *usage = json_put_object(&failed, json, "usage");
    json_put_milliseconds(&failed, usage, "cpu_ms", report->usage.cpu_time);
    json_put_number(&failed, usage, "peak_memory_bytes", (int64_t)report->usage.peak_memory);
    report_guarantees(&failed, json, report->plan ? &report->plan->guarantees : &(struct guarantees){0});
    traffic_report(&report->traffic, &failed, json);
    planted_report(&report->planted, &failed, json);
    if (report->wasm)
        json_put(&failed, json, "wasm", json_object_get(report->wasm));
    else
        json_put_text(&failed, json, "wasm", NULL);
    json_object *notices = json_put_array(&failed, json, "notices");
    list_each (notice, &report->notices.list)
        json_put_text(&failed, notices, NULL, notice->text);
    report_error(&failed, json, report->error);

    const char *text = failed || report->is_incomplete ? NULL : json_text(json);
    return text ? strdup(text) : NULL;
}

char *cordon_error_report(const cordon_error *error)
{
    struct report report = {.attempts = error->attempts,
                            .outcome = outcome_of_error(error),
                            .exit_code = EXIT_REFUSED,
                            .error = (cordon_error *)error};
    return report_to_json(&report, (struct buffer[3]){{0}}, false);
}

void report_free(struct report *report)
{
    error_clear(&report->error);
    json_object_put(take(report->wasm));
    arena_free(&report->notices.arena);
    arena_free(&report->traffic.arena);
    arena_free(&report->planted.arena);
    arena_free(&report->arena);
}
