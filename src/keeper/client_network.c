#include "keeper/client.h"
#include "keeper/network_call.h"

bool client_change_network(cordon_sandbox *sandbox, struct network_change *change, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_frame struct frame frame = client_frame(client, KEEPER_NETWORK);
    frame_add_number(&frame, change->action);
    frame_add_strings(&frame, &change->allow);
    frame_add_strings(&frame, &change->deny);
    frame_add_text(&frame, change->ports);
    auto_close int connection = client_call(client, &frame, error);
    auto_answer struct answer answer = answer_new();
    /* The keeper bounds each step, and may first wait for a snapshot. */
    if (connection < 0 || !keeper_await(connection, &answer, &(struct log){0}, NO_DEADLINE, error)) {
        if (error && *error && (*error)->code == ERROR_PROTOCOL)
            error_hint(error, "if an older cordon started it, run 'cordon stop %s', and start it again", client->text);
        return false;
    }
    change->host_port = (uint16_t)frame_number(&answer.frame);
    struct strings notes = {0};
    frame_strings(&answer.frame, &change->arena, &notes);
    list_each (note, &notes)
        strings_add(&change->arena, &change->notes, *note);
    return frame_is_whole(&answer.frame) || fail(error, ERROR_PROTOCOL, "the keeper's answer is malformed");
}
