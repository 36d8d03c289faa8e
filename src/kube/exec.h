/* A command in a pod, over WebSocket. Its stdin and stdout are a carrier. */
#pragma once

#include "kube/client.h"

/* argv ends with NULL. The pod is in the client's namespace. Errors are those of kube_call and kube_call_succeeded. */
bool kube_exec_open(struct kube_exec *exec, struct kube *kube, const char *pod, const char *container,
                    const char *const *argv, cordon_error **error);
void kube_exec_close(struct kube_exec *exec);
