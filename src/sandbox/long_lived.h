/*
 * A sandbox that this process keeps open between commands. The event loop serves its proxy and guard. Each command runs
 * under an exec helper of cordon-init, on whatever thread drives its exec, and takes the lock only to begin and to end.
 */
#pragma once

#include "sandbox/pool.h"

/* The sandbox behind a handle from cordon_sandbox_open. */
static inline struct sandbox *sandbox_of(cordon_sandbox *handle)
{
    return (struct sandbox *)handle;
}

/* cordon_sandbox_open, which takes a ready sandbox if the pool has one. The pool may be NULL, and must outlive it. */
cordon_sandbox *long_lived_open(struct sandbox_pool *pool, const cordon_config *config, cordon_error **error);

/* For the sandbox's owner. The eventfd is written when the sandbox fails, or now if it has. */
void sandbox_signal_failure(struct sandbox *sandbox, int eventfd);
/* When the proxy last saw traffic, or 0. */
int64_t sandbox_last_traffic(struct sandbox *sandbox);
bool sandbox_is_paused(struct sandbox *sandbox);
/* Waits for a snapshot in progress, and lets the calls of a paused sandbox be cancelled at once. */
void sandbox_prepare_shutdown(struct sandbox *sandbox);

/* The rest need the lock. */

/* Gives up the lock while a snapshot is being taken. */
void sandbox_await_snapshot(struct sandbox *sandbox);
/* False, with the cause, once the sandbox has ended. It waits up to timeout for a link that is about to close. */
bool sandbox_check(struct sandbox *sandbox, int64_t timeout, cordon_error **error);
/* Takes in all that the proxy has seen so far. */
void sandbox_catch_up(struct sandbox *sandbox);
/* After poller_disarm and work that may have started the proxy. An error in fatal ends the sandbox. */
void sandbox_watch_again(struct sandbox *sandbox, cordon_error **fatal);
bool sandbox_take_helper(struct sandbox *sandbox, struct link *helper, cordon_error **error);

/* Calls of the handle, which take the lock themselves. */
bool long_lived_pause(cordon_sandbox *handle, bool is_paused, cordon_error **error);
bool long_lived_snapshot(cordon_sandbox *handle, const char *name, bool is_last, cordon_error **error);
/* A socket connected to a server on the loopback inside, or -1. */
int long_lived_connect(cordon_sandbox *handle, uint16_t port, cordon_error **error);
cordon_exec *long_lived_exec(cordon_sandbox *handle, cordon_request *request, cordon_error **error);
