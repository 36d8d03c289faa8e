/* The first and the last event of a run. Both do nothing when the box has no audit. */
#pragma once

#include "sandbox/run.h"

/* Before the command is spawned. */
bool run_record_start(struct run *run, cordon_error **error);
/* Of a run that has its verdict; or, given a cause, of one that was refused. Records the start too, if that is due. */
bool run_record_end(struct run *run, const cordon_error *cause, cordon_error **error);
