/* A command of the server's own in a guest. It takes no thread while it runs, and is cancelled when the guest ends. */
#pragma once

#include "http/program/guest.h"

#define TASK_TAIL_LIMIT 600

/* The first three members are set, and it must not move until on_done is called. */
struct task {
    /* result is NULL unless it exited with 0. Never called from within task_start; it may start the task again. */
    void (*on_done)(void *context, const cordon_result *result, const cordon_error *error);
    cordon_output_callback *on_output; /* on the loop; may be NULL */
    void *context;

    struct guest *guest;
    struct tenant tenant;
    struct job job;
    struct fd_watch watch;
    cordon_request *request;
    cordon_exec *exec;
    cordon_result *result;
    char tail[TASK_TAIL_LIMIT + 1]; /* of stderr */
};

/*
 * For a verb of template_steps.sh, or NULL if memory has run out. It gets the template's account and working directory,
 * and unless it runs as root on that account's behalf, also its variables.
 */
cordon_request *task_request(const char *verb, const struct guest_template *template, bool as_root,
                             const struct strings *arguments);
/* Takes over the request, which may be NULL. */
void task_start(struct task *task, struct guest *guest, cordon_request *request);
