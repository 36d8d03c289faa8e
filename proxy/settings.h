/* What the manager told the proxy. It is read once; refresh.c replaces the values of secrets. */
#pragma once

#include "policy/policy.h"
#include "wire/frame.h"

struct credential {
    const struct secret *secret;
    const char *value;
    const char *key_id, *session_token; /* "" but for aws-sigv4 */
    const char *placeholder;
};

struct credentials LIST_OF(struct credential);

struct settings {
    struct network_policy policy;
    struct credentials credentials; /* one for each of the policy's secrets */
    bool intercepts;
    const char *roots;       /* PEM */
    const char *root_folder; /* or "" */
};

/* A value, its key id and its session token, which point into the frame. */
void settings_read_value(struct frame *frame, struct credential *credential);
/* From PROXY_CONFIGURE. The settings point into the frame. */
bool settings_read(struct arena *arena, struct frame *frame, struct settings *settings, cordon_error **error);
