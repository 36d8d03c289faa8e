/* The client's end of KEEPER_PROCESSES. */
#include "keeper/client.h"
#include "sandbox/process_calls.h"

/* The keeper bounds each step, and may first wait for a snapshot. */
static bool ask(const struct client *client, const struct frame *frame, struct answer *heard, cordon_error **error)
{
    auto_close int connection = client_call(client, frame, error);
    return connection >= 0 && keeper_await(connection, heard, &(struct log){0}, NO_DEADLINE, error);
}

bool client_ask_processes(cordon_sandbox *sandbox, struct frame *question, struct frame *answer, cordon_error **error)
{
    const struct client *client = (const struct client *)sandbox;
    auto_frame struct frame frame = client_frame(client, KEEPER_PROCESSES);
    buffer_append(&frame.payload, question->payload.bytes, question->payload.length);
    auto_answer struct answer heard = answer_new();
    /* A keeper that is stopping cuts a call off. A second one waits for its exit, by when the output is saved. */
    bool may_repeat = frame_number(question) == PROCESS_READ;
    if (!(may_repeat && ask(client, &frame, &heard, NULL)) && !ask(client, &frame, &heard, error)) {
        client_explain(client, error);
        if (error && *error && (*error)->code == ERROR_PROTOCOL)
            error_hint(error, "if an older cordon started it, run 'cordon stop %s', and start it again", client->text);
        return false;
    }
    frame_free(answer);
    *answer = heard.frame;
    heard.frame = (struct frame){0};
    return true;
}
