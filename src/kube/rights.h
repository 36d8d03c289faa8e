/* The rights that cordon needs in its namespace, which are those of share/kubernetes/role.yaml. */
#pragma once

#include "kube/client.h"

/* Asks the API server about each, and fails with ERROR_DENIED and a list of all that are missing.
 * It fails too if the namespace is known not to exist. */
bool kube_check_rights(struct kube *kube, cordon_error **error);
