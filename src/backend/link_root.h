/* Root inside a container, whose accounts are known only once it stands. */
#pragma once

#include "backend/link.h"

/* Before link_confine, with the final plan. */
bool link_assume_root(struct link *link, const struct plan *plan, cordon_error **error);
