/* Reads a secret's value from its variable, its file or its command. No message here holds any part of a value. */
#pragma once

#include "plan/plan.h"
#include "wire/frame.h"

struct secret_source {
    const struct secret *secret;
    const struct caller *caller;
    struct strings argv, env; /* of its command, if it has one */
};

struct secret_value {
    struct buffer text;
    struct buffer key_id, session_token; /* empty but for aws-sigv4 */
};

/* Runs nothing. Refuses a command that the sandbox could have written. plan is NULL before there is one. */
bool secret_source_prepare(struct arena *arena, const struct policy *policy, const struct plan *plan,
                           const struct secret *secret, struct secret_source *source, cordon_error **error);
/* value starts zeroed. A command is ended once cancel_fd (or -1) is readable. Any thread may call this. */
bool secret_value_read(const struct secret_source *source, int cancel_fd, struct secret_value *value,
                       cordon_error **error);
void secret_value_add(struct frame *frame, const struct secret_value *value);
void secret_value_wipe(struct secret_value *value);
void wipe_buffer(struct buffer *buffer);

#define auto_secret_value __attribute__((cleanup(secret_value_wipe)))
