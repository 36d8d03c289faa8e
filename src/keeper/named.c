/* Starting, stopping and listing named sandboxes. */
#include "keeper/named.h"

#include "base/fd.h"
#include "base/file_limit.h"
#include "base/helper.h"
#include "base/process.h"
#include "keeper/launchers.h"
#include "keeper/logs.h"
#include "keeper/names.h"
#include "keeper/protocol.h"
#include "policy/config.h"
#include "policy/transfer.h"
#include "report/result.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

/* Without tie, the sandbox outlives its caller. */
static bool start(const char *text, const cordon_config *config, int *tie, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_name struct name name = NO_NAME;
    if (!config)
        return fail(error, ERROR_INVALID, "there is no configuration to start a sandbox with");
    const struct log *log = config_log(config);
    if (log->on_event || log->on_approval)
        return fail_with_hint(error, ERROR_INVALID, "use cordon_sandbox_open, or the option audit",
                              "a named sandbox outlives its caller, so it takes no event or approval callback");
    const char *program = name_open(&name, text, error) ? helper_find(&arena, KEEPER_PROGRAM, error) : NULL;
    if (!program)
        return false;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make a socket");
    auto_close int near = ends[0];
    struct process starter;
    bool has_started =
        process_start(&starter, (const char *[]){program, text, NULL}, caller_capture(&arena, NULL).environment.items,
                      (int[]){-1, -1, -1, [KEEPER_STARTER_FD] = ends[1]}, KEEPER_STARTER_FD + 1, error);
    close(ends[1]);
    if (!has_started)
        return false;
    /* It exits at once, and leaves the keeper as nobody's child to reap. */
    process_finish(&starter, deadline_in(KEEPER_TIMEOUT));

    auto_frame struct frame frame = keeper_frame(tie ? KEEPER_START_TIED : KEEPER_START);
    frame_add_number(&frame, file_limit_for_commands());
    config_pack(config, &frame);
    auto_answer struct answer answer = answer_new();
    /* Every step of a start has its own bound in the keeper, and a download may take long. */
    if (!keeper_send(near, &frame, error) || !keeper_await(near, &answer, log, NO_DEADLINE, error))
        return false;
    if (tie)
        *tie = take_fd(&near);
    return true;
}

bool cordon_sandbox_start(const char *name, const cordon_config *config, cordon_error **error)
{
    return start(name, config, NULL, error);
}

int named_start_tied(const char *name, const cordon_config *config, cordon_error **error)
{
    int tie = -1;
    start(name, config, &tie, error);
    return tie;
}

/* The keeper bounds each step of a stop, of which the longest is the download from a remote engine. */
#define STOP_TIMEOUT (120 * SECOND)

static cordon_result *stop(const struct name *name, const struct log *log, cordon_error **error)
{
    auto_close int connection = name_connect(name, error);
    if (connection < 0)
        return NULL;
    keeper_tell(connection, KEEPER_STOP);
    auto_answer struct answer answer = answer_new();
    if (!keeper_await(connection, &answer, log, deadline_in(STOP_TIMEOUT), error)) {
        if ((*error)->number == ETIMEDOUT)
            error_hint(error,
                       "it may still be saving a remote sandbox's changes, and 'cordon logs %s' will say how it ended; "
                       "to give them up, kill the pid that 'cordon ls' shows",
                       name->text);
        return NULL;
    }
    /* The name is free once the keeper has exited. */
    fd_wait(connection, POLLRDHUP, -1, deadline_in(KEEPER_TIMEOUT));
    return keeper_take_result(&answer, error);
}

cordon_result *cordon_sandbox_stop_with_result(const char *text, const cordon_config *config, cordon_error **error)
{
    const struct log *log = config ? config_log(config) : &(struct log){0};
    auto_name struct name name = NO_NAME;
    if (!name_open(&name, text, error))
        return NULL;
    auto_json json_object *description = name_describe(&name, NULL);
    bool has_log = logs_exist(text);
    auto_error cordon_error *cause = NULL;
    cordon_result *result = stop(&name, log, &cause);
    if (result || cause->cause != CAUSE_NO_KEEPER)
        error_move(error, &cause);
    else if (description && !has_log) /* the first keepers kept no log, and exited without a word */
        result = result_new(&(struct report){.id = json_get_text(description, "id")}, error);
    else
        logs_explain_absence(text, log, error);
    return result;
}

bool cordon_sandbox_stop(const char *name, cordon_error **error)
{
    cordon_result *result = cordon_sandbox_stop_with_result(name, NULL, error);
    bool has_stopped = result && !cordon_result_error(result);
    if (result)
        error_copy(error, cordon_result_error(result));
    cordon_result_free(result);
    return has_stopped;
}

char *cordon_sandbox_logs(const char *text, bool as_json, cordon_error **error)
{
    auto_name struct name name = NO_NAME;
    return name_open(&name, text, error) ? logs_read(text, as_json, error) : NULL;
}

char *cordon_sandbox_list(cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (!names_list(&arena, &names, error))
        return NULL;
    auto_json json_object *document = json_object_new_object();
    bool failed = !document;
    json_put_number(&failed, document, "version", 1);
    json_object *list = json_put_array(&failed, document, "sandboxes");
    list_each (text, &names) {
        auto_name struct name name = NO_NAME;
        if (!name_open(&name, *text, error))
            return NULL;
        auto_json json_object *description = name_describe(&name, NULL);
        if (json_get(description, "name"))
            json_put(&failed, list, NULL, take(description));
    }
    const char *json = failed ? NULL : json_text(document);
    char *copy = json ? strdup(json) : NULL;
    if (!copy)
        error_set_no_memory(error);
    return copy;
}

bool cordon_gc_names(size_t *removed, cordon_error **error)
{
    size_t count = 0;
    bool collected = names_collect(&count, error);
    launchers_collect(&count);
    logs_collect();
    if (removed)
        *removed = count;
    return collected;
}
