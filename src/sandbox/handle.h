/* The public handle of a long-lived sandbox. Each kind begins with this struct, and the public calls go through it. */
#pragma once

#include "backend/link.h"

struct handle_calls {
    cordon_result *(*run)(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);
    /* A link to a branch of cordon-init, for this thread alone. Files travel on it. give_helper must follow. */
    bool (*take_helper)(cordon_sandbox *sandbox, struct link *helper, cordon_error **error);
    /* Closes the link, or keeps it for the next call if the branch is clean: idle, with no process beneath it. */
    void (*give_helper)(cordon_sandbox *sandbox, struct link *helper, bool is_clean);
    bool (*update_stage)(cordon_sandbox *sandbox, cordon_error **error); /* may be NULL */
    void (*close)(cordon_sandbox *sandbox);
};

struct cordon_sandbox {
    const struct handle_calls *calls;
    const char *directory;
};

/* The absolute path inside, or NULL. */
const char *handle_path(const cordon_sandbox *sandbox, struct arena *arena, const char *path, cordon_error **error);
void handle_name_failure(cordon_error **error, const char *verb, const char *path);
