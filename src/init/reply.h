/* The frames that cordon-init sends on its link. */
#pragma once

#include "base/clock.h"
#include "init/init.h"

/* A manager may be stopped, as by Ctrl-Z, but its socket then still has room for any reply. */
#define FRAME_TIMEOUT (30 * SECOND)

/* If the manager does not take the frame, the link is shut, which ends the sandbox. */
void reply(struct init *init, const struct frame *frame);
void reply_failure(struct init *init, uint32_t id, int number, const char *what);
/* For a wall that could not be built. */
void reply_refusal(struct init *init, uint32_t id, const cordon_error *error);
