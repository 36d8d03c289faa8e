/* Delays the signals that would end the process, such as Ctrl-C, until the calling thread has tidied up. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Blocks them in this thread, and lists them in deferred. One that the program handles, ignores or blocks is left. */
void interrupt_defer(sigset_t *deferred);
bool interrupt_is_pending(const sigset_t *deferred);
/* Does not return if one is pending. */
void interrupt_allow(const sigset_t *deferred);
/* For a helper program: blocks them for good, and returns a signalfd or -1. Call it before any thread starts. */
int interrupt_watch(void);
