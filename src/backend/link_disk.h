/* The cap on disk, which cordon-init supervises. These calls do nothing for a plan that has nothing to watch. */
#pragma once

#include "backend/link.h"

/* Before the first command. */
bool link_limit_disk(struct link *link, const struct plan *plan, cordon_error **error);
/* Brings usage->disk_stops up to date. A lost link shows at its next use. */
void link_check_disk(struct link *link, const struct plan *plan, struct usage *usage);
/* What the sandbox has added so far. It walks the changed files, so it may take long. */
bool link_measure_disk(struct link *link, const struct plan *plan, uint64_t *bytes, cordon_error **error);
