#include "keeper/network_call.h"
#include "sandbox/handle.h"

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
