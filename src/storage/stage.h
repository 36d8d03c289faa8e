/* A stage while a sandbox holds it. Every function accepts a NULL stage, which is a run without one. */
#pragma once

#include "base/log.h"
#include "plan/plan.h"

struct stage;

/*
 * Finishes any apply that was cut short. Then takes the stage that the policy names, if any, for this sandbox alone.
 * stage_release follows in any case.
 */
bool stage_hold(struct stage **stage, const struct policy *policy, const struct log *log, cordon_error **error);
/* Sets facts->stage, and makes the work folders of an overlay. */
bool stage_gather_facts(struct stage *stage, struct facts *facts, cordon_error **error);
/* Saves the paths that the plan protects, so that a later apply leaves them alone too. */
bool stage_record_protected(struct stage *stage, const struct plan *plan, cordon_error **error);
/* After a failed start: true if the overlay was the cause, and the stage is now a copy that is worth another try. */
bool stage_fall_back(struct stage *stage, cordon_error **cause);
/* One of the sockets that storage/handover.h describes; or -1. */
int stage_listen(struct stage *stage, const char *name);
/* While the sandbox is paused. stage_take_back follows a successful stage_lend. */
bool stage_lend(struct stage *stage, cordon_error **error);
bool stage_take_back(struct stage *stage, cordon_error **error);
/* For --atomic, once the sandbox is gone: applies the stage if the command succeeded. */
bool stage_conclude(struct stage *stage, bool has_succeeded, cordon_error **error);
/* Once the sandbox and its mounts are gone. */
void stage_release(struct stage *stage);
