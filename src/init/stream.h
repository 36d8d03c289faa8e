/* The sandbox's end of the stream link, which is the stdin and stdout of a container or of a pod's relay. */
#pragma once

#include "init/init.h"

/* Sets init->link, which closes when the stream ends, or stays silent for longer than a patience other than 0. */
bool stream_enter(struct init *init, int64_t patience, cordon_error **error);
/* Ends the link, once the bridge has taken the last frame. */
void stream_finish(struct init *init);
/*
 * Sends the frame, which wakes the bridge's thread, and replaces that thread with a new one. Seccomp, no-new-privs and
 * Landlock bind only the calling thread and those that it starts later, so this confines the bridge on every kernel.
 */
void stream_restart_thread(struct init *init, const struct frame *frame);
/* In a forked child, whose copies of the bridge's descriptors would keep channels from ending. */
void stream_close_copies(int kept);
