#include "report/result.h"

#include <string.h>

#define STDERR_SEPARATOR "\n\n--- stderr ---\n"

struct cordon_result {
    enum outcome outcome;
    int exit_code;
    bool truncated;
    struct buffer texts[3]; /* stdout, stderr, and the two together */
    cordon_error *error;
    char *json;
    bool suggests_flag;
};

static bool join_streams(cordon_result *result)
{
    struct buffer *texts = result->texts;
    texts[2] = BUFFER_UP_TO(2 * CAPTURE_LIMIT + sizeof STDERR_SEPARATOR);
    buffer_append(&texts[2], buffer_text(&texts[0]), texts[0].length);
    if (texts[0].length > 0 && texts[1].length > 0)
        buffer_append_text(&texts[2], STDERR_SEPARATOR);
    return buffer_append(&texts[2], buffer_text(&texts[1]), texts[1].length) && !texts[2].failed;
}

static bool keep_output(cordon_result *result, const struct report *report)
{
    for (size_t i = 0; i < 2; i++) {
        const struct capture *capture = report->captures[i];
        result->texts[i] = BUFFER_UP_TO(CAPTURE_LIMIT);
        if (capture && !capture_render(capture, &result->texts[i]))
            return false;
        result->truncated |= capture && capture_is_truncated(capture);
    }
    return join_streams(result);
}

cordon_result *result_new(const struct report *report, cordon_error **error)
{
    cordon_result *result = malloc(sizeof *result);
    if (result) {
        *result = (cordon_result){
            .outcome = report->outcome, .exit_code = report->exit_code, .suggests_flag = report->suggests_flag};
        error_copy(&result->error, report->error);
        if (keep_output(result, report) && (result->json = report_to_json(report, result->texts, result->truncated)))
            return result;
    }
    cordon_result_free(result);
    error_set(error, ERROR_NO_MEMORY, "the command ended with status %d, but there is no memory for its result",
              report->exit_code);
    return NULL;
}

bool result_suggests_flag(const cordon_result *result)
{
    return result->suggests_flag;
}

void result_replace_report(cordon_result *result, char *json)
{
    free(result->json);
    result->json = json;
}

void result_fail(cordon_result *result, cordon_error **cause)
{
    result->outcome = OUTCOME_FAILED;
    result->exit_code = EXIT_REFUSED;
    error_move(&result->error, cause);
    auto_json json_object *json = json_parse(result->json, strlen(result->json));
    bool failed = !json;
    json_put_text(&failed, json, "outcome", outcome_name(result->outcome));
    json_put_number(&failed, json, "exit_code", result->exit_code);
    report_error(&failed, json, result->error);
    const char *text = failed ? NULL : json_text(json);
    char *copy = text ? strdup(text) : NULL;
    if (copy)
        result_replace_report(result, copy);
}

cordon_result *result_assemble(struct result_parts *parts, cordon_error **error)
{
    auto_error cordon_error *cause = take(parts->error);
    cordon_result *result = malloc(sizeof *result);
    if (result) {
        *result = (cordon_result){outcome_named(parts->outcome),
                                  parts->exit_code,
                                  parts->truncated,
                                  {parts->streams[0], parts->streams[1]},
                                  take(cause),
                                  strdup(parts->json),
                                  false};
        parts->streams[0] = parts->streams[1] = (struct buffer){0};
        if (result->json && join_streams(result))
            return result;
    }
    cordon_result_free(result);
    error_set_no_memory(error);
    return NULL;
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
    return outcome_name(result->outcome);
}

const char *cordon_result_stdout(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->texts[0], length);
}

const char *cordon_result_stderr(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->texts[1], length);
}

const char *cordon_result_output(const cordon_result *result, size_t *length)
{
    return bytes_of(&result->texts[2], length);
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
    buffer_free(&result->texts[0]);
    buffer_free(&result->texts[1]);
    buffer_free(&result->texts[2]);
    cordon_error_free(result->error);
    free(result->json);
    free(result);
}
