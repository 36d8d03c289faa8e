/* Both ends of KEEPER_NETWORK. */
#pragma once

#include "keeper/protocol.h"
#include "sandbox/network_change.h"

bool client_change_network(cordon_sandbox *sandbox, struct network_change *change, cordon_error **error);
/* In the keeper. request has been read up to the sandbox's id. */
void serve_network_change(cordon_sandbox *sandbox, int connection, struct frame *request, cordon_error **error);
