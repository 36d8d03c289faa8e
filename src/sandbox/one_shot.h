/* A one-shot run: open a sandbox, exec one command, close. */
#pragma once

#include "sandbox/exec.h"
#include "sandbox/pool.h"

struct one_shot {
    struct exec exec;
    struct sandbox own;        /* exec.sandbox is this one, or else one from a pool */
    struct sandbox_pool *pool; /* that pool, or NULL */
};

/*
 * The exec has been given to exec_init. Returns false if the run was refused; else one_shot_finish follows.
 * one_shot_free follows in any case, and the caller then reaps own.instance.exiting.
 */
bool one_shot_start(struct one_shot *run, const cordon_config *config, struct sandbox_pool *pool, bool may_use_loop,
                    cordon_error **error);
cordon_result *one_shot_finish(struct one_shot *run, cordon_error **error);
void one_shot_free(struct one_shot *run);
