/* The filter between the sandbox and the caller's SSH agent. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes the listener that SSH_AUTH_SOCK names inside. */
bool ssh_agent_open(int listener);
void ssh_agent_expire(int64_t now);
