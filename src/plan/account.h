/* Finds a user in the texts of an image's /etc/passwd and /etc/group, as container engines do. Pure. */
#pragma once

#include "plan/plan.h"

struct account {
    uid_t uid;
    gid_t gid;
    struct groups groups; /* supplementary */
    const char *name;     /* NULL for a number that the image does not list */
    const char *home;
};

/* user is NAME|UID[:GROUP|GID]. Either text may be NULL. A number and "root" need no entry; other names do. */
bool account_find(struct arena *arena, const char *passwd, const char *group, const char *user, struct account *account,
                  cordon_error **error);
