/*
 * A long-lived sandbox lends its stage to an apply, in whichever process that runs. The apply connects to a socket in
 * the stage's folder, which no command can reach. The sandbox pauses and answers. When the apply hangs up, or dies, the
 * sandbox records what was applied, answers again, and goes on. An answer is "+", or "-" and a message.
 *
 * A remote sandbox has a second socket, for a diff. It brings its changes into the stage and answers, with no pause.
 */
#pragma once

#include "base/clock.h"
#include "storage/store.h"

#define HANDOVER_SOCKET "socket"
#define UPDATE_SOCKET "update"
/* Longer than an apply may wait for another, with time to copy. */
#define HANDOVER_TIMEOUT (3600 * SECOND)

/* For the holder. -1 with errno on failure. */
int handover_listen(const struct store *store, const char *name);
/* problem is NULL for success. */
void handover_answer(int connection, const cordon_error *problem);

/* -1 if nobody offers the stage. */
int handover_connect(const struct store *store, const char *name);
bool handover_await(int connection, cordon_error **error);
/* Hangs up, and waits until the sandbox goes on. */
bool handover_return(int connection, cordon_error **error);
