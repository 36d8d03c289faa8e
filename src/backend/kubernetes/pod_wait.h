/* Waiting for a pod, and saying why it was refused, does not start, or has gone. */
#pragma once

#include "base/error.h"

struct json_object;
struct kube;

/* The label on every pod and ConfigMap that cordon makes. Nothing without it is ever removed. */
#define POD_LABEL_KEY "app.kubernetes.io/managed-by"
#define POD_LABEL_VALUE "cordon"

/*
 * Waits until the container runs. created is the API server's answer to the create, and stays the caller's. A cause
 * that will not pass, such as an image that cannot be pulled, ends the wait early. If running is not NULL, it gets the
 * pod as last seen, which the caller puts.
 */
bool pod_wait_running(struct kube *kube, struct json_object *created, struct json_object **running,
                      cordon_error **error);

/*
 * For a pod whose link was lost: replaces *error, which may be unset, with the cause and the remedy. It must come
 * before the pod is deleted. running is from pod_wait_running. If the relay is known to have ended, the node gets
 * longer to say why. True if the kernel killed the container for its memory.
 */
bool pod_explain_loss(struct kube *kube, struct json_object *running, bool has_relay_ended, cordon_error **error);

/*
 * For a create of a pod or a ConfigMap that failed with this HTTP status and *error: gives the remedy for a quota, a
 * limit range, missing rights, pod security or a missing namespace, and says whether a retry may help.
 */
void pod_explain_refusal(struct kube *kube, long status, cordon_error **error);
