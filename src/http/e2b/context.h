/* A context of run_code: a process in the guest that runs one cell at a time, and keeps its variables between them. */
#pragma once

#include "http/program/guest.h"
#include "http/program/request.h"

#define CONTEXT_ID_SIZE 33

struct language {
    const char *name, *short_name;
    const char *kernel; /* its source */
};

struct turn;

struct context {
    struct tenant tenant; /* first, so that one is cast to the other */
    char id[CONTEXT_ID_SIZE];
    const struct language *language;
    char directory[PATH_MAX]; /* empty for the default one, until the process has said which that is */
    bool is_default;
    bool is_removed; /* it is freed when its process has ended */

    /* context.c's own. */
    struct guest *guest;
    struct guest_command *command;
    bool is_ready, is_busy, is_stopping, has_served, has_lost_state, is_within_line, is_skipping;
    struct http_request *client; /* of the running cell, unless it has gone */
    TAILQ_HEAD(, turn) turns;
    struct buffer line, complaint;
    struct timer patience;
};

/* NULL if it is not served. */
const struct language *language_find(const char *name);

/* Its process starts when it is first needed. NULL if the guest is ending, the directory too long, or memory short. */
struct context *context_new(struct guest *guest, const struct language *language, const char *directory);
/* NULL if the tenant is something else. */
struct context *context_of(struct tenant *tenant);

/* Runs the cell in the request's body after those before it, and streams its events as the reply. */
void context_run(struct context *context, struct http_request *request);
/* Once the process is up, calls on_ready to reply. If it cannot start, the reply says why. */
void context_await(struct context *context, struct http_request *request,
                   void (*on_ready)(struct context *context, struct http_request *request));
void context_restart(struct context *context);
void context_remove(struct context *context);
