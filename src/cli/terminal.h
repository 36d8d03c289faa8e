/* The caller's side of -t: raw mode while the command runs, and the window's size. */
#pragma once

#include "cli/cli.h"

/* Gives the request a terminal if the flags or the three streams call for one. */
bool terminal_offer(const struct invocation *invocation, cordon_request *request, cordon_error **error);
/* Puts the caller's terminal back as it was. Call it before the request is freed.
 * A command that was cut short also has the screen modes undone that it left on. */
void terminal_restore(bool was_cut_short);
/* Whether a line now needs its own carriage return. */
bool terminal_is_raw(void);
