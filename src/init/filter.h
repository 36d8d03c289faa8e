/* Installs the seccomp filter in PID 1, from which every command inherits it. */
#pragma once

#include "base/compat.h"
#include "base/error.h"
#include "wire/filter.h"

struct filter {
    int listener; /* -1 if there is none */
    /* As the sixth argument of chmod, chown or setxattr, it lets the call through. No command can read it. */
    uint64_t key;
};

/* Afterwards, a call of this thread that the filter stops would wait for this same thread for ever. */
bool filter_install(struct filter *filter, bool allows_namespaces, cordon_error **error);
/* The index in filter_rules of the rule that stopped a call; -1 if the call came through a foreign ABI. */
int filter_rule_of(const struct seccomp_data *call);
