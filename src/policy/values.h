/* How each kind of value is checked and stored in a draft. */
#pragma once

#include "policy/options.h"

/* "true", "1", "false" or "0", in any letter case. */
bool value_parse_switch(const char *text, bool *value, cordon_error **error);

option_applier apply_switch, apply_opposite_switch, apply_choice, apply_access;
option_applier apply_count, apply_retries, apply_proxy_port, apply_cpus, apply_time;
option_applier apply_memory, apply_memory_floor, apply_tmp_size, apply_max_output;
option_applier check_count, check_time, apply_size, apply_secret_file;
option_applier apply_image, apply_runtime, apply_stage;
option_applier apply_backend, apply_kube_context, apply_kube_namespace, apply_pod_template;
bool check_stage_name(const char *name, cordon_error **error);
bool check_home_name(const char *name, cordon_error **error);
/* The policy, the workspace and the directory are chosen before the merge, so these two only check. */
option_applier check_policy, check_folder;
option_applier apply_home, apply_mount_at, apply_private, apply_read, apply_write, apply_restriction;
option_applier apply_allow, apply_deny, apply_secret, apply_resolve, apply_upstream_ca;
option_applier apply_upstream_proxy; /* in chain.c */
option_applier apply_env, apply_pass_env, apply_env_file;
