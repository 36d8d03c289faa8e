#include "sandbox/result.h"

#include "base/clock.h"
#include "sandbox/verdict.h"
#include "sandbox/wasm.h"

#include <string.h>

#define STDERR_SEPARATOR "\n\n--- stderr ---\n"

struct cordon_result {
    enum outcome outcome;
    int exit_code;
    int signal;
    bool truncated;
    struct buffer streams[2];
    struct buffer output;
    cordon_error *error;
    char *json;
};

static const char *const outcome_names[] = {
    [OUTCOME_EXITED] = "exited",           [OUTCOME_SIGNALED] = "signaled",
    [OUTCOME_TIMEOUT] = "timeout",         [OUTCOME_OUT_OF_MEMORY] = "out_of_memory",
    [OUTCOME_CPU_TIME] = "cpu_time",       [OUTCOME_CANCELLED] = "cancelled",
    [OUTCOME_REFUSED] = "refused",         [OUTCOME_FAILED] = "failed",
    [OUTCOME_OUT_OF_FUEL] = "out_of_fuel", [OUTCOME_TRAPPED] = "trapped",
};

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

static void report_error(bool *failed, json_object *report, const cordon_error *error)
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

static void report_output(bool *failed, json_object *report, const cordon_result *result, const struct run *run)
{
    json_put_bytes(failed, report, "stdout", buffer_text(&result->streams[0]), result->streams[0].length);
    json_put_bytes(failed, report, "stderr", buffer_text(&result->streams[1]), result->streams[1].length);
    json_put_bytes(failed, report, "output", buffer_text(&result->output), result->output.length);
    json_put_bool(failed, report, "truncated", result->truncated);
    json_put_number(failed, report, "stdout_bytes", (int64_t)run->outputs[0].total);
    json_put_number(failed, report, "stderr_bytes", (int64_t)run->outputs[1].total);
}

/* Every report has every key, so that a reader needs no special case for a run that never began. */
static char *report_new(const cordon_result *result, const struct run *run)
{
    const struct sandbox *sandbox = run->sandbox;
    const struct backend *backend = sandbox->instance.backend;
    auto_json json_object *report = json_object_new_object();
    bool failed = false;
    json_put_number(&failed, report, "version", REPORT_VERSION);
    json_put_text(&failed, report, "id", backend ? sandbox->instance.id : NULL);
    json_put_text(&failed, report, "backend", backend ? backend->name : NULL);
    json_put_text(&failed, report, "policy", sandbox->policy.name);
    json_put_number(&failed, report, "attempts", sandbox->attempts);
    json_put_text(&failed, report, "outcome", outcome_names[result->outcome]);
    json_put_number(&failed, report, "exit_code", result->exit_code);
    if (result->signal)
        json_put_number(&failed, report, "signal", result->signal);
    else
        json_put_text(&failed, report, "signal", NULL);
    json_put_milliseconds(&failed, report, "duration_ms", run->started_at ? clock_now() - run->started_at : 0);
    report_output(&failed, report, result, run);

    json_object *usage = json_put_object(&failed, report, "usage");
    json_put_milliseconds(&failed, usage, "cpu_ms", run->usage.cpu_time);
    json_put_number(&failed, usage, "peak_memory_bytes", (int64_t)run->usage.peak_memory);
    report_guarantees(&failed, report, run->command.id ? &sandbox->plan.guarantees : &(struct guarantees){0});
    network_report(sandbox->network, &failed, json_put_object(&failed, report, "network"));
    planted_report(&sandbox->planted, &failed, report);
    wasm_report(sandbox->wasm, &sandbox->plan, &failed, report);
    json_put_strings(&failed, report, "notices", &sandbox->notices);
    report_error(&failed, report, result->error);

    const char *text = failed ? NULL : json_text(report);
    return text ? strdup(text) : NULL;
}

static bool keep_output(cordon_result *result, const struct run *run)
{
    result->output = BUFFER_UP_TO(2 * CAPTURE_LIMIT + sizeof STDERR_SEPARATOR);
    for (size_t i = 0; i < 2; i++) {
        const struct output *output = &run->outputs[i];
        struct buffer *stream = &result->streams[i];
        *stream = BUFFER_UP_TO(CAPTURE_LIMIT);
        if (output->destination != TO_CAPTURE)
            continue;
        if (!capture_render(&output->capture, stream))
            return false;
        result->truncated |= capture_is_truncated(&output->capture);
        if (result->output.length > 0 && stream->length > 0)
            buffer_append_text(&result->output, STDERR_SEPARATOR);
        buffer_append(&result->output, stream->bytes, stream->length);
    }
    return !result->output.failed;
}

cordon_result *result_new(struct run *run, cordon_error **error)
{
    cordon_result *result = calloc(1, sizeof *result);
    if (result) {
        *result = (cordon_result){
            .outcome = run->outcome, .exit_code = run->exit_code, .signal = run->signal, .error = take(run->error)};
        if (keep_output(result, run) && (result->json = report_new(result, run)))
            return result;
    }
    cordon_result_free(result);
    error_set(error, ERROR_NO_MEMORY, "the command ended with status %d, but there is no memory for its result",
              run->exit_code);
    return NULL;
}

void result_replace_report(cordon_result *result, char *json)
{
    free(result->json);
    result->json = json;
}

cordon_result *result_assemble(struct result_parts *parts, cordon_error **error)
{
    auto_error cordon_error *cause = take(parts->error);
    cordon_result *result = calloc(1, sizeof *result);
    if (result) {
        *result = (cordon_result){.outcome = OUTCOME_FAILED,
                                  .exit_code = parts->exit_code,
                                  .truncated = parts->truncated,
                                  .output = BUFFER_UP_TO(2 * CAPTURE_LIMIT + sizeof STDERR_SEPARATOR),
                                  .error = take(cause),
                                  .json = strdup(parts->json)};
        for (size_t i = 0; i < COUNT_OF(outcome_names); i++)
            if (strcmp(outcome_names[i], parts->outcome) == 0)
                result->outcome = (enum outcome)i;
        for (size_t i = 0; i < 2; i++) {
            const struct buffer *stream = &result->streams[i];
            result->streams[i] = parts->streams[i];
            parts->streams[i] = (struct buffer){0};
            if (result->output.length > 0 && stream->length > 0)
                buffer_append_text(&result->output, STDERR_SEPARATOR);
            buffer_append(&result->output, buffer_text(stream), stream->length);
        }
        if (result->json && !result->output.failed)
            return result;
    }
    cordon_result_free(result);
    error_set_no_memory(error);
    return NULL;
}

const char *outcome_name(enum outcome outcome)
{
    return outcome_names[outcome];
}

enum outcome outcome_of_error(const cordon_error *error)
{
    bool is_refusal = error->code == ERROR_INVALID || error->code == ERROR_DISABLED || error->code == ERROR_DENIED ||
                      error->code == ERROR_NOT_FOUND || error->code == ERROR_UNSUPPORTED;
    return is_refusal ? OUTCOME_REFUSED : OUTCOME_FAILED;
}

char *cordon_error_report(const cordon_error *error)
{
    cordon_result result = {
        .outcome = outcome_of_error(error), .exit_code = EXIT_REFUSED, .error = (cordon_error *)error};
    return report_new(&result, &(struct run){.sandbox = &(struct sandbox){.attempts = error->attempts}});
}

static const char *bytes_of(const struct buffer *buffer, size_t *length)
{
    if (length)
        *length = buffer->length;
    return buffer_text(buffer);
}

int cordon_result_exit_code(const cordon_result *result)
{
    return result->exit_code;
}

const char *cordon_result_outcome(const cordon_result *result)
{
    return outcome_names[result->outcome];
}

const char *cordon_result_stdout(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->streams[0], length);
}

const char *cordon_result_stderr(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->streams[1], length);
}

const char *cordon_result_output(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->output, length);
}

bool cordon_result_truncated(const cordon_result *result)
{
    return result->truncated;
}

const cordon_error *cordon_result_error(const cordon_result *result)
{
    return result->error;
}

const char *cordon_result_json(const cordon_result *result)
{
    return result->json;
}

void cordon_result_free(cordon_result *result)
{
    if (!result)
        return;
    buffer_free(&result->streams[0]);
    buffer_free(&result->streams[1]);
    buffer_free(&result->output);
    cordon_error_free(result->error);
    free(result->json);
    free(result);
}
