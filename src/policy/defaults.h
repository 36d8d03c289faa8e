/* "defaults" in the user's config: policy keys that go on top of the built-in policy, and beneath all else. */
#pragma once

#include "policy/draft.h"

/* Once the built-in policy has been applied. */
bool defaults_apply(struct draft *draft, cordon_error **error);
/* Once all is merged: drops the defaults that need a permission which the policy lacks, so that they refuse no run. */
void defaults_yield(struct draft *draft);
