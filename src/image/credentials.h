/* The user's registry credentials, from Docker's config file or the credential helper that it names. */
#pragma once

#include "policy/policy.h"

/* Each is NULL if the user has none. token is an identity token, which stands in for the other two. */
struct credentials {
    const char *username, *password, *token;
};

struct credentials_query {
    const struct caller *caller;
    const char *registry;
    struct strings exposed; /* no helper is run from these folders */
    int cancel_fd;
};

bool credentials_find(struct arena *arena, const struct credentials_query *query, struct credentials *found,
                      cordon_error **error);
/* Sets *header to an X-Registry-Auth line, or to NULL when the user has nothing for this registry. */
bool credentials_header(struct arena *arena, const struct policy *policy, const char *registry, int cancel_fd,
                        const char **header, cordon_error **error);
