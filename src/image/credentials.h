/* The user's registry credentials, from Docker's config file or the credential helper that it names. */
#pragma once

#include "policy/policy.h"

/* Sets *header to an X-Registry-Auth line, or to NULL when the user has nothing for this registry. */
bool credentials_header(struct arena *arena, const struct policy *policy, const char *registry, int cancel_fd,
                        const char **header, cordon_error **error);
