/* The use of one exec helper for files. It takes a thread only for each step, so a slow client holds none. */
#pragma once

#include "backend/link_entries.h"
#include "backend/link_files.h"
#include "http/program/guest.h"
#include "http/program/request.h"

struct file_call;

struct file_steps {
    bool (*work)(struct file_call *call, cordon_error **error);         /* on another thread */
    void (*on_done)(struct file_call *call, const cordon_error *error); /* it runs the next step, or ends the call */
    void (*on_free)(struct file_call *call);                            /* may be NULL */
};

/* The first member of its user's own state. */
struct file_call {
    const struct file_steps *steps;
    struct http_request *request; /* held, unless it is NULL */
    struct guest *guest;
    struct arena arena; /* the job's while is_busy */
    struct link helper;
    const char *user, *home;
    bool is_busy, is_over;
    bool has_open_file; /* so the helper can serve nobody else */

    /* file_call.c's own. */
    bool is_taken, is_lent;
    struct tenant tenant;
    struct job job;
};

/*
 * Zeroed state of that size, or NULL after a reply. user may be NULL. The call becomes request->state, and ends when
 * the request closes. If the sandbox ends first, on_done gets an error.
 */
void *file_call_open(struct http_request *request, const char *user, size_t size, const struct file_steps *steps);
/* Runs one step, unless one is running or the call is over. */
void file_call_step(struct file_call *call);
/* No callback but on_free follows, and that not from within this call. */
void file_call_end(struct file_call *call);
/* From now on the call outlives its request. */
void file_call_detach(struct file_call *call);
/* The guest's calls that have these steps: the first if previous is NULL. */
struct file_call *file_call_next(struct guest *guest, const struct file_steps *steps, struct file_call *previous);

/* For work. */

/* The absolute path for one that may be relative or start with ~; or NULL. */
const char *file_call_path(struct file_call *call, struct arena *arena, const char *path, cordon_error **error);
/* Keeps the helper for good, so that the sandbox no longer counts it as a call in progress. */
void file_call_keep_helper(struct file_call *call);
/* Says what failed on which path, with a remedy where one is known. Always false. */
bool file_call_fail(cordon_error **error, const char *verb, const char *path);

/* The reply of /files to an error. */
void file_call_reply_failure(struct file_call *call, const cordon_error *error);
/* A path in a call's message, "" if there is none; or NULL after a reply. It lasts as long as the message. */
const char *file_call_argument(struct http_request *request, json_object *message, const char *key);
