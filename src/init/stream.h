/* The sandbox's end of the stream link, which is the container's stdin and stdout. */
#pragma once

#include "init/init.h"

/* Sets init->link, which closes when the stream ends. */
bool stream_enter(struct init *init, cordon_error **error);
/*
 * Sends the frame, which wakes the bridge's thread, and replaces that thread with a new one. Seccomp, no-new-privs and
 * Landlock bind only the calling thread and those that it starts later, so this confines the bridge on every kernel.
 */
void stream_restart_thread(struct init *init, const struct frame *frame);
/* In a forked child, whose copies of the bridge's descriptors would keep channels from ending. */
void stream_close_copies(int kept);
