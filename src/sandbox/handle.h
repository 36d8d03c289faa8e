/*
 * The public handles of a long-lived sandbox and of a command in progress. This process owns the sandbox, or a keeper
 * does. Each kind begins with these structs, and the public calls go through them.
 */
#pragma once

#include "backend/link.h"
#include "base/poller.h"

struct network_change;

struct handle_calls {
    cordon_exec *(*exec)(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);
    /* A link to an exec helper, for this thread alone. Files travel on it. give_helper must follow. */
    bool (*take_helper)(cordon_sandbox *sandbox, struct link *helper, cordon_error **error);
    /* Closes the link, or keeps it for the next call if the helper is clean: idle, with no process beneath it. */
    void (*give_helper)(cordon_sandbox *sandbox, struct link *helper, bool is_clean);
    bool (*update_stage)(cordon_sandbox *sandbox, cordon_error **error); /* may be NULL */
    bool (*pause)(cordon_sandbox *sandbox, bool is_paused, cordon_error **error);
    /* With is_last, no command runs again after a success, and shutdown must follow. */
    bool (*snapshot)(cordon_sandbox *sandbox, const char *image, bool is_last, cordon_error **error);
    bool (*change_network)(cordon_sandbox *sandbox, struct network_change *change, cordon_error **error);
    /* See process_calls.h. It reads on in the question, and adds to the answer or replaces it. */
    bool (*ask_processes)(cordon_sandbox *sandbox, struct frame *question, struct frame *answer, cordon_error **error);
    bool (*check)(cordon_sandbox *sandbox, cordon_error **error);
    cordon_result *(*shutdown)(cordon_sandbox *sandbox, cordon_error **error);
    void (*close)(cordon_sandbox *sandbox);
};

struct cordon_sandbox {
    const struct handle_calls *calls;
    const char *directory;
    const char *home; /* its commands' HOME, or NULL */
};

bool handle_check_request(const cordon_request *request, cordon_error **error);
/* The absolute path inside, or NULL. A leading "~/" is the sandbox's HOME, as in its shell. */
const char *handle_path(const cordon_sandbox *sandbox, struct arena *arena, const char *path, cordon_error **error);
void handle_name_failure(cordon_error **error, const char *verb, const char *path);

#define EXEC_FD_LIMIT 7

struct exec_calls {
    /* Sets the entries to wait for, which start with an fd of -1, and returns the time at which to step regardless. */
    int64_t (*awaited)(cordon_exec *exec, struct pollfd awaited[EXEC_FD_LIMIT]);
    /* Handles what is ready, and sets is_done once there is nothing more to wait for. */
    void (*step)(cordon_exec *exec, const struct pollfd ready[EXEC_FD_LIMIT]);
    /* Waits with exec_wait until it is done, and frees it. */
    cordon_result *(*finish)(cordon_exec *exec, cordon_error **error);
};

struct cordon_exec {
    const struct exec_calls *calls;
    bool is_done;
    struct poller poller; /* starts as NO_POLLER, and is opened by cordon_exec_fd */
};

/* Waits until the exec has something to do, or until the entry also (or NULL) is ready, and takes one step. */
void exec_wait(cordon_exec *exec, struct pollfd *also);
