/* --pod-template. It says where and with what a pod runs. A field that is not known to be harmless is refused. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* *template is NULL if the policy names none. Otherwise the caller puts it. */
bool pod_template_read(struct arena *arena, const struct policy *policy, json_object **template, cordon_error **error);
/* Adds it to a pod that has one container. It does no I/O. */
bool pod_template_apply(const struct policy *policy, json_object *template, json_object *pod, cordon_error **error);
