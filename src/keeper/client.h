/* A handle on a sandbox that a keeper owns. Each call makes its own connection, so calls share nothing. */
#pragma once

#include "keeper/names.h"
#include "keeper/protocol.h"
#include "sandbox/handle.h"

struct client {
    cordon_sandbox handle;
    char text[NAME_LIMIT + 1];
    struct name name;
    json_object *description;
    const char *id; /* in the description */
};

/* A call's first frame. */
struct frame client_frame(const struct client *client, enum keeper_message type);
/* Connects and sends it. The connection, or -1. */
int client_call(const struct client *client, const struct frame *frame, cordon_error **error);
/* If the error is that the keeper has gone, replaces it with the cause that its log gives. */
void client_explain(const struct client *client, cordon_error **error);
cordon_exec *client_exec(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);
bool client_ask_processes(cordon_sandbox *sandbox, struct frame *question, struct frame *answer, cordon_error **error);
