#include "keeper/network_call.h"

#include "keeper/client.h"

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

void serve_network_change(cordon_sandbox *sandbox, int connection, struct frame *request, cordon_error **error)
{
    uint64_t action = frame_number(request);
    struct network_change change = {.action = (enum network_action)action};
    frame_strings(request, &change.arena, &change.allow);
    frame_strings(request, &change.arena, &change.deny);
    change.ports = frame_text(request);
    if (!frame_is_whole(request) || action >= NETWORK_ACTION_COUNT) {
        error_set(error, ERROR_PROTOCOL, "the keeper cannot read the request");
    } else if (arena_check(&change.arena, error) && sandbox->calls->change_network(sandbox, &change, error)) {
        auto_frame struct frame answer = keeper_frame(KEEPER_DONE);
        frame_add_number(&answer, change.host_port);
        frame_add_strings(&answer, &change.notes);
        keeper_send(connection, &answer, NULL);
    }
    arena_free(&change.arena);
}
