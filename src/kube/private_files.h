/* Keeps a cluster's credentials from commands. */
#pragma once

#include "facts/facts.h"

/*
 * Adds kubeconfigs, and the keys and token files that they name, to facts->secret_files. On a cluster these are all
 * of the caller's. Elsewhere they are those that `cordon trust` has pinned, since a command may be meant to use others.
 */
void kube_hide_private_files(struct arena *arena, const struct policy *policy, struct facts *facts);
