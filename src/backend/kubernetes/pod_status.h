/* Reading a pod's status and events, which are not trusted. Text that is absent reads as "". */
#pragma once

#include "kube/client.h"

const char *pod_text(json_object *object, const char *key);
const char *pod_name(json_object *pod);
/* The condition of this type, if it has this status; else NULL. */
json_object *pod_condition(json_object *pod, const char *type, const char *status);
/* The details if the sandbox's container, or else the store's, is "waiting" or "terminated"; else NULL. */
json_object *pod_container_state(json_object *pod, const char *state);
/* Whether both of those run. */
bool pod_is_running(json_object *pod);
/* Whether its phase is final. */
bool pod_has_finished(json_object *pod);

/* Replaces *pod with the pod as it is now. ERROR_NOT_FOUND if it is gone. */
bool pod_fetch(struct kube *kube, const char *name, int64_t timeout, json_object **pod, cordon_error **error);
/*
 * Replaces *pod at each change, until is_settled says so or the time is over, neither of which is a failure.
 * ERROR_NOT_FOUND if it is deleted, and *pod is then its last state.
 */
bool pod_watch(struct kube *kube, json_object **pod, bool (*is_settled)(json_object *pod), int64_t timeout,
               cordon_error **error);
/* An array that the caller puts, or NULL if they cannot be had. */
json_object *pod_events(struct kube *kube, const char *name);
/* The message of the last event with this reason, or NULL. */
const char *pod_event_message(json_object *events, const char *reason);
