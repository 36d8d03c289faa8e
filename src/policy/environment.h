/* The SANDBOX_* variables. One that is empty counts as unset. */
#pragma once

#include "cordon.h"

struct variable {
    const char *name;
    bool (*read)(cordon_config *config, const struct variable *variable, const char *value, cordon_error **error);
    const char *option;
    const char *unit; /* of a bare number */
    size_t field;     /* an offset in cordon_config, for those with no option */
    const char *help; /* for those with no option */
};

/* NULL past the last. */
const struct variable *environment_variable_at(size_t index);
