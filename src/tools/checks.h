/* What cordon doctor tries. A new feature adds a function and a row in checks.c. */
#pragma once

#include "base/arena.h"

struct checkup {
    struct arena *arena;
    const cordon_config *config; /* the caller's */
    const char *backend;         /* the first that ran a command, or NULL */
    const char *detail;          /* set by a check that passes */
    bool is_needless;            /* likewise, if there was nothing to try */
    bool is_of_cluster;
};

struct check {
    const char *name;
    /* An earlier check that must have passed, CHECK_ANY_BACKEND, or NULL. */
    const char *needs;
    bool is_vital; /* nothing runs without it */
    bool (*attempt)(struct checkup *checkup, cordon_error **error);
    const char *remedy; /* for a failure that brings none of its own */
};

#define CHECK_ANY_BACKEND "a backend"

/* Those of the cluster if the caller chose one, else this machine's. They end with a row that has no name. */
const struct check *doctor_checks(struct checkup *checkup);
