#include "keeper/client.h"

#include "base/text.h"
#include "keeper/logs.h"
#include "keeper/network_call.h"

#include <inttypes.h>
#include <sys/stat.h>

struct frame client_frame(const struct client *client, enum keeper_message type)
{
    struct frame frame = keeper_frame(type);
    frame_add_text(&frame, client->id);
    return frame;
}

int client_call(const struct client *client, const struct frame *frame, cordon_error **error)
{
    auto_close int connection = name_connect(&client->name, error);
    if (connection >= 0 && keeper_send(connection, frame, error))
        return take_fd(&connection);
    client_explain(client, error);
    return -1;
}

void client_explain(const struct client *client, cordon_error **error)
{
    if (!error || !*error || (*error)->cause != CAUSE_NO_KEEPER || name_is_taken(&client->name))
        return;
    error_clear(error);
    logs_explain_absence(client->name.text, NULL, error);
}

static bool check(cordon_sandbox *sandbox, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_json json_object *description = name_describe(&client->name, error);
    const char *id = json_get_text(description, "id");
    client_explain(client, error);
    return description && ((id && text_equal(id, client->id)) ||
                           fail_with_hint(error, ERROR_NOT_FOUND, "attach again to use the new one",
                                          "the sandbox %s has stopped, and another has its name", client->text));
}

static cordon_result *shut_down(cordon_sandbox *sandbox, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    return check(sandbox, error) ? cordon_sandbox_stop_with_result(client->text, NULL, error) : NULL;
}

static bool take_helper(cordon_sandbox *sandbox, struct link *helper, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_frame struct frame frame = client_frame(client, KEEPER_EXEC_HELPER);
    auto_close int connection = client_call(client, &frame, error);
    auto_answer struct answer answer = answer_new();
    if (connection < 0 || !keeper_await(connection, &answer, &(struct log){0}, deadline_in(2 * KEEPER_TIMEOUT), error))
        return false;
    *helper = (struct link){.fd = frame_take_fd(&answer.frame, 0, S_IFSOCK)};
    if (helper->fd < 0)
        return fail(error, ERROR_PROTOCOL, "the sandbox's keeper sent no link");
    helper->lacks_batches = frame_number(&answer.frame) == 0;
    helper->loan = take_fd(&connection);
    return true;
}

static void give_helper(cordon_sandbox *sandbox, struct link *helper, bool is_clean)
{
    (void)sandbox;
    close_fd(&helper->fd);
    if (is_clean)
        keeper_tell(helper->loan, KEEPER_DONE);
    close_fd(&helper->loan);
}

/* The keeper bounds each step, and copying a large root may take long. */
static bool ask(const struct client *client, const struct frame *frame, cordon_error **error)
{
    if (!json_get(client->description, "state")) {
        error_set(error, ERROR_UNSUPPORTED, "%s was started by an older cordon, which cannot pause or take snapshots",
                  client->text);
        error_hint(error, "run 'cordon stop %s', and start it again", client->text);
        return false;
    }
    auto_close int connection = client_call(client, frame, error);
    auto_answer struct answer answer = answer_new();
    return connection >= 0 && keeper_await(connection, &answer, &(struct log){0}, NO_DEADLINE, error);
}

static bool set_paused(cordon_sandbox *sandbox, bool is_paused, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_frame struct frame frame = client_frame(client, KEEPER_PAUSE);
    frame_add_number(&frame, is_paused);
    return ask(client, &frame, error);
}

static bool snapshot(cordon_sandbox *sandbox, const char *image, bool is_last, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_frame struct frame frame = client_frame(client, KEEPER_SNAPSHOT);
    frame_add_text(&frame, image);
    frame_add_number(&frame, is_last);
    return ask(client, &frame, error);
}

static void detach(cordon_sandbox *sandbox)
{
    struct client *client = (struct client *)sandbox;
    name_close(&client->name);
    json_object_put(client->description);
    free(client);
}

static bool describe(struct client *client, const char *text, cordon_error **error)
{
    if (!name_open(&client->name, text, error) || !(client->description = name_describe(&client->name, error))) {
        client_explain(client, error);
        return false;
    }
    text_format(client->text, sizeof client->text, "%s", text);
    client->name.text = client->text;
    int64_t version = json_get_number(client->description, "protocol");
    client->id = json_get_text(client->description, "id");
    client->handle.directory = json_get_text(client->description, "directory");
    client->handle.home = json_get_text(client->description, "home");
    if (version != 0 && version != KEEPER_VERSION) {
        error_set(error, ERROR_UNSUPPORTED, "the keeper of %s speaks protocol %" PRId64 ", and this cordon %d", text,
                  version, KEEPER_VERSION);
        error_hint(error, "run 'cordon stop %s', and start it again", text);
        return false;
    }
    if (client->id && client->handle.directory)
        return true;
    error_set(error, ERROR_UNAVAILABLE, "the sandbox %s is still starting", text);
    error_hint(error, "wait for 'cordon start' to return");
    error_mark_retryable(error);
    return false;
}

cordon_sandbox *cordon_sandbox_attach(const char *name, cordon_error **error)
{
    static const struct handle_calls calls = {.exec = client_exec,
                                              .pause = set_paused,
                                              .snapshot = snapshot,
                                              .change_network = client_change_network,
                                              .ask_processes = client_ask_processes,
                                              .check = check,
                                              .shutdown = shut_down,
                                              .take_helper = take_helper,
                                              .give_helper = give_helper,
                                              .close = detach};
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        error_set_no_memory(error);
        return NULL;
    }
    client->handle.calls = &calls;
    if (describe(client, name, error))
        return &client->handle;
    detach(&client->handle);
    return NULL;
}

cordon_result *cordon_sandbox_stop_to_image(const char *name, const char *image, const cordon_config *config,
                                            cordon_error **error)
{
    cordon_sandbox *sandbox = cordon_sandbox_attach(name, error);
    bool is_stored = sandbox && snapshot(sandbox, image ? image : "", true, error);
    cordon_sandbox_close(sandbox);
    return is_stored ? cordon_sandbox_stop_with_result(name, config, error) : NULL;
}
