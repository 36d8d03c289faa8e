/*
 * Fresh sandboxes, opened ahead by threads of the pool's own, and each handed out once. A call takes one that was made
 * for a call like it, and orders another, in place of the oldest if the pool is full. So the pool follows the calls.
 */
#pragma once

#include "sandbox/spare.h"

struct sandbox_pool;

/* *pool stays NULL unless the configuration asks for one. The rest accept NULL. No thread starts before an order. */
bool sandbox_pool_new(struct sandbox_pool **pool, const cordon_config *config, cordon_error **error);
/* Orders sandboxes until the pool is full. */
void sandbox_pool_fill(struct sandbox_pool *pool, const struct order *order);
/*
 * An open sandbox that is as a new one would be, with its audit log open; or NULL, and the caller opens its own.
 * It is from malloc, and its config is the caller's to free. This never waits for a sandbox.
 */
struct sandbox *sandbox_pool_take(struct sandbox_pool *pool, const struct order *order);
/* Takes a used sandbox with its config, for a thread to free. False if it stays the caller's. */
bool sandbox_pool_retire(struct sandbox_pool *pool, struct sandbox *sandbox);
/* Closes what is ready, and ends the threads. A later order fills it again. */
void sandbox_pool_empty(struct sandbox_pool *pool);
void sandbox_pool_free(struct sandbox_pool *pool);
