/* The service's sandbox: calls share it, it is replaced after it has died, and its end is reported. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "mcp/service/service.h"
#include "sandbox/long_lived.h"

#define OPEN_LIMIT 5
#define OPEN_WINDOW (60 * SECOND)
#define SAVE_TIMEOUT (10 * SECOND)
#define SAVE_INTERVAL SECOND
#define END_TEXT_LIMIT ((size_t)1 << 20)

static void describe_end(struct buffer *text, const cordon_error *cause, const cordon_result *result,
                         bool has_lost_work)
{
    buffer_format(text, "cordon: %s\n", cordon_error_message(cause));
    auto_json json_object *report = result ? json_tokener_parse(cordon_result_json(result)) : NULL;
    json_object *notices = json_get(report, "notices");
    for (size_t i = 0; i < json_length(notices); i++)
        buffer_format(text, "cordon: %s\n", json_object_get_string(json_object_array_get_idx(notices, i)));
    const cordon_error *loss = has_lost_work && result ? cordon_result_error(result) : NULL;
    if (loss)
        buffer_format(text, "cordon: %s; %s\n", cordon_error_message(loss), cordon_error_hint(loss));
    buffer_append_text(text, "cordon: the files in /tmp and HOME, and all background processes, are gone; the next "
                             "call opens a new sandbox\n");
}

/* Needs the lock. If the sandbox has died, waits until no call uses it, and closes it. True if it had died. */
static bool close_if_dead(struct service *service)
{
    auto_error cordon_error *cause = NULL;
    if (!service->sandbox || cordon_sandbox_check(service->sandbox, &cause))
        return false;
    unsigned deaths = service->deaths;
    while (service->deaths == deaths && service->users > 0)
        pthread_cond_wait(&service->changed, &service->lock);
    if (service->deaths != deaths)
        return true;

    const cordon_error *loss = sandbox_of(service->sandbox)->download_error;
    bool has_lost_work = loss != NULL;
    error_copy(&service->lost_work, loss);
    cordon_result *result = cordon_sandbox_shutdown(service->sandbox, NULL);
    log_error(config_log(service->config), result ? cordon_result_error(result) : cause);
    buffer_free(&service->end_text);
    service->end_text = BUFFER_UP_TO(END_TEXT_LIMIT);
    describe_end(&service->end_text, cause, result, has_lost_work);
    cordon_result_free(result);
    cordon_sandbox_close(take(service->sandbox));
    service->deaths++;
    service->is_end_unreported = true;
    pthread_cond_broadcast(&service->changed);
    return true;
}

/* Needs the lock. */
static void report_end(struct service *service, struct mcp_call *call)
{
    const char *end = buffer_text(&service->end_text);
    struct buffer *text = &call->text;
    if (text->length > 0 && text->bytes[text->length - 1] != '\n')
        buffer_append_text(text, "\n");
    buffer_append_text(text, end);
    call->is_error = true;
    if (call->structured) {
        auto_arena struct arena arena = {0};
        const char *advice = json_get_text(call->structured, "advice");
        json_put_text(&text->failed, call->structured, "advice",
                      arena_format(&arena, "%s%s", advice ? advice : "", end));
    }
    /* A cancelled call gets no answer, so the next call must report it. */
    pthread_mutex_lock(&call->lock);
    service->is_end_unreported &= call->is_cancelled;
    pthread_mutex_unlock(&call->lock);
}

/* Needs the lock. */
static bool reopen(struct service *service, cordon_error **error)
{
    int64_t now = clock_now();
    if (service->opens == 0 || now - service->first_open_at >= OPEN_WINDOW) {
        service->first_open_at = now;
        service->opens = 0;
    }
    if (service->opens == OPEN_LIMIT)
        return fail_with_hint(error, ERROR_EXCEEDED, "remove the cause, and call again in a minute",
                              "a new sandbox was needed more than %d times within a minute", OPEN_LIMIT);
    service->opens++;
    service->sandbox = long_lived_open(service->pool, service->config, error);
    if (!service->sandbox)
        error_prefix(error, "cannot open a new sandbox");
    return service->sandbox != NULL;
}

bool service_begin_call(struct service *service, struct mcp_call *call)
{
    auto_error cordon_error *error = NULL;
    pthread_mutex_lock(&service->lock);
    /* The call may rely on what was lost, so the model decides whether to repeat it. */
    if (close_if_dead(service) || service->is_end_unreported) {
        mcp_call_fail(call, "cordon: this call was not carried out\n");
        report_end(service, call);
    } else if (service->sandbox || reopen(service, &error)) {
        service->users++;
    } else {
        call_fail_with(call, error);
    }
    pthread_mutex_unlock(&service->lock);
    return !call->is_error;
}

void service_end_call(struct service *service, struct mcp_call *call)
{
    pthread_mutex_lock(&service->lock);
    service->users--;
    pthread_cond_broadcast(&service->changed);
    if (call->is_error && close_if_dead(service))
        report_end(service, call);
    pthread_mutex_unlock(&service->lock);
}

static cordon_result *shut_down(struct service *service, cordon_error **error)
{
    int64_t deadline = deadline_in(SAVE_TIMEOUT);
    for (bool is_first = true; clock_now() < deadline; is_first = false) {
        auto_error cordon_error *cause = NULL;
        cordon_result *result = cordon_sandbox_shutdown(service->sandbox, &cause);
        if (result || !cause || cause->cause != CAUSE_NOT_SAVED) {
            error_move(error, &cause);
            return result;
        }
        if (is_first)
            log_warning(config_log(service->config), "%s; trying again for %d s", cause->message,
                        (int)(SAVE_TIMEOUT / SECOND));
        fd_wait(-1, 0, -1, deadline_in(SAVE_INTERVAL));
    }
    /* Closing makes one last attempt, whose outcome is then in the result. */
    struct sandbox *sandbox = sandbox_of(service->sandbox);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_close(sandbox);
    pthread_mutex_unlock(&sandbox->lock);
    return cordon_sandbox_shutdown(service->sandbox, error);
}

bool service_shut_down(struct service *service, cordon_error **error)
{
    auto_error cordon_error *cause = NULL;
    cordon_result *result = service->sandbox ? shut_down(service, &cause) : NULL;
    if (result)
        error_copy(&cause, cordon_result_error(result));
    cordon_result_free(result);
    if (cause && cause->cause == CAUSE_NOT_SAVED)
        error_prefix(&cause, "the sandbox's changes are lost");
    if (service->lost_work)
        error_prefix(&service->lost_work, "in an earlier sandbox");
    if (cause)
        log_error(config_log(service->config), service->lost_work);
    error_move(&cause, &service->lost_work);
    bool is_clean = !cause;
    error_move(error, &cause);
    return is_clean;
}
