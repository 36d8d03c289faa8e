/* Starting, stopping and listing named sandboxes. */
#include "base/fd.h"
#include "base/file_limit.h"
#include "base/helper.h"
#include "base/process.h"
#include "base/text.h"
#include "keeper/names.h"
#include "keeper/protocol.h"
#include "policy/config.h"
#include "policy/transfer.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

bool cordon_sandbox_start(const char *text, const cordon_config *config, cordon_error **error)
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
    char file_limit[16];
    text_format(file_limit, sizeof file_limit, "%u", file_limit_for_commands());
    struct process starter;
    bool has_started = process_start(&starter, (const char *[]){program, text, file_limit, NULL},
                                     caller_capture(&arena, NULL).environment.items,
                                     (int[]){-1, -1, -1, [KEEPER_STARTER_FD] = ends[1]}, KEEPER_STARTER_FD + 1, error);
    close(ends[1]);
    if (!has_started)
        return false;
    /* It exits at once, and leaves the keeper as nobody's child to reap. */
    process_finish(&starter, deadline_in(KEEPER_TIMEOUT));

    auto_frame struct frame frame = keeper_frame(KEEPER_START);
    config_pack(config, &frame);
    auto_answer struct answer answer = answer_new();
    /* Every step of a start has its own bound in the keeper, and a download may take long. */
    return keeper_send(near, &frame, error) && keeper_await(near, &answer, log, NO_DEADLINE, error);
}

bool cordon_sandbox_stop(const char *text, cordon_error **error)
{
    auto_name struct name name = NO_NAME;
    auto_close int connection = name_open(&name, text, error) ? name_connect(&name, error) : -1;
    if (connection < 0)
        return false;
    keeper_tell(connection, KEEPER_STOP);
    auto_frame struct frame frame = {0};
    int64_t deadline = deadline_in(2 * KEEPER_TIMEOUT);
    while (frame_receive(connection, &frame, FRAME_LIMIT, deadline)) {
        if (frame.type == KEEPER_FAILED) {
            keeper_take_error(&frame, error);
            return false;
        }
    }
    return errno == EPIPE || fail_with_hint(error, ERROR_UNAVAILABLE, "kill its keeper, whose pid 'cordon ls' shows",
                                            "the sandbox %s has not stopped within a minute", text);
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
    if (removed)
        *removed = count;
    return collected;
}
