/*
 * A sandbox that this process owns, and that stands between commands. A thread serves its proxy and guard. Each
 * command runs on its caller's thread, on a branch of cordon-init, and takes the lock only to begin and to end.
 */
#pragma once

#include "sandbox/handle.h"
#include "sandbox/run.h"

#include <pthread.h>

#define IDLE_HELPER_LIMIT 4

struct heard {
    struct arena arena;
    struct strings lines; /* the first NOTICE_LIMIT */
};

/* One command's time in the sandbox. */
struct turn {
    struct standing *standing;
    cordon_request *request;
    struct sandbox sandbox; /* the sandbox's, with an arena, log, link and share of the network of its own */
    struct backend backend; /* the sandbox's name, and a measure that counts from the command's start */
    const struct run *run;
    struct usage before;
    char audit_id[AUDIT_ID_SIZE];
    /* Under the lock. */
    struct heard heard;
    bool had_company;
    struct turn *next;
};

struct standing {
    cordon_sandbox handle;
    cordon_config *config;
    pthread_t thread;
    bool has_thread;
    int stop_fd; /* readable once the sandbox has ended, or is being closed */

    pthread_mutex_t lock; /* over all below */
    pthread_cond_t call_ended;
    struct sandbox sandbox;
    struct turn *turns;
    size_t calls; /* branches that are lent */
    bool is_closing;
    cordon_error *death; /* why it no longer stands */
    int idle_helpers[IDLE_HELPER_LIMIT];
    size_t idle_count;
    bool has_background; /* some command has left a process running */
    struct usage usage;
    int64_t measured_at;
    struct heard unheard; /* logged while no command ran, for the next report */
    char audit_id[AUDIT_ID_SIZE];
};

cordon_result *turn_run(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);

/* These need the lock. */

bool standing_take_helper(struct standing *standing, struct link *helper, cordon_error **error);
void standing_give_helper(struct standing *standing, struct link *helper, bool is_clean);
/* False, with the cause, once the sandbox has ended. A link that is about to close gets patience to do so. */
bool standing_check(struct standing *standing, int64_t timeout, cordon_error **error);
void standing_measure(struct standing *standing);
/* Takes in all that the proxy has seen so far. */
void standing_hear_network(struct standing *standing);
/* Network events carry the id of the command that runs, if there is exactly one; else the sandbox's own. */
void standing_choose_audit_id(struct standing *standing);
