/* The cluster's options, for those who have a resolved policy. */
#pragma once

#include "policy/policy.h"

/* A warning if the caller gave one of them and another backend was chosen; else NULL. */
const char *kube_options_unused(struct arena *arena, const cordon_config *config, const struct policy *policy);
/*
 * For doctor and gc, which have no workspace. Returns a copy of config that also has the cluster and the image that a
 * run in the current directory would use, if it would use a cluster. NULL without memory.
 */
cordon_config *kube_options_adopt(const cordon_config *config);
