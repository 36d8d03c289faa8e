/* The variables that a policy gives the command. Errors never show a value. */
#pragma once

#include "policy/draft.h"

#define VARIABLE_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Letters, digits and '_', not starting with a digit. */
bool variable_name_is_valid(const char *name);
bool variable_set(struct draft *draft, const char *name, const char *value, cordon_error **error);
/* "NAME=VALUE" */
bool variable_assign(struct draft *draft, const char *assignment, cordon_error **error);
/* Passes the caller's variable through. The name may end in '*'. */
bool variable_pass(struct draft *draft, const char *name, cordon_error **error);
/* The decoded text of an env file. */
bool variables_parse_file(struct draft *draft, const char *text, cordon_error **error);
