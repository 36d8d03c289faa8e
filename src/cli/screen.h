/* Follows the modes that a command's output sets on the caller's terminal, so that exactly those can be undone. */
#pragma once

#include "cli/cli.h"

/* Does nothing unless stdout is a terminal. */
bool screen_watch(cordon_request *request);
/* Keeps a line of cordon's own that is about to land on the alternate screen, to show it again after a reset. */
void screen_keep_message(const char *line);
/* Undoes the modes that are still set. A process that was forked after screen_watch may call it too. */
void screen_reset(void);
