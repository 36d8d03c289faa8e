/* What the guard's files share. */
#pragma once

#include "base/poller.h"
#include "guard/guard_entry.h"
#include "guard/guard_setup.h"

struct guard_root {
    const char *path;
    int fd;
};

struct guard {
    struct guard_setup setup;
    struct arena arena;
    struct watcher watcher;
    struct poller poller;
    struct LIST_OF(struct guard_root) roots;
    struct LIST_OF(struct guard_entry) entries;
    bool must_look;
    bool must_replan; /* git may now obey paths that the plan does not know */
    bool saw_new_worktree;
    cordon_error *failure;

    size_t calls;
    bool has_background; /* some call may have left a process */
    bool is_dormant;     /* nothing can have run since the last look, and nothing can before the next call */
    bool has_run;        /* something may have run since the last look */
    bool is_frozen, is_closing;
    uint64_t mark; /* the sandbox's activity just before the last look */
    int64_t interval, next_sample;
};

/* Whether what the guard has seen up to now may be the command's work. */
bool guard_suspects_command(struct guard *guard);
void guard_freeze(struct guard *guard);
/* Deals with an entry that is due. False if the sandbox must be stopped. */
bool guard_respond(struct guard *guard, struct guard_entry *entry, cordon_error **error);
