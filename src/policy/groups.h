/* Named groups of rules: those of policies/groups.json, and those of the user's config.json, which add to them. */
#pragma once

#include "policy/draft.h"

/* Adds a rule, or every rule of an "@group". */
bool groups_add_rules(struct draft *draft, const char *text, struct rules *rules, cordon_error **error);
/* The "secret" entry of "@group", which the draft owns. */
json_object *groups_secret(struct draft *draft, const char *text, cordon_error **error);
/* The text of the user's config, parsed and checked. */
json_object *groups_parse_config(struct arena *arena, const char *text, cordon_error **error);
bool groups_setup_has_run(const struct caller *caller);
/* Where the user's config would be, or NULL. */
const char *groups_config_path(struct arena *arena, const struct caller *caller);
bool groups_check_config_keys(json_object *config, cordon_error **error);
