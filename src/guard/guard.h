/* Watches, on the host, for what a plan's mounts cannot ensure. Every function accepts a NULL guard. */
#pragma once

#include "backend/backend.h"
#include "storage/planted.h"

struct guard;

/* What the guard asks of the sandbox. Each function gets the instance. */
struct guard_controls {
    struct activity (*read_activity)(struct instance *instance);
    void (*freeze)(struct instance *instance, bool is_frozen);
    /* As in struct backend. NULL where a mount cannot be put back. */
    bool (*cover)(struct instance *instance, const char *target, bool hides);
};

/* All that it points at must outlast the guard. */
struct guard_setup {
    struct plan *plan; /* the guard corrects its guarantees when a mount is lost for good */
    const struct facts *facts;
    const struct log *log;
    struct instance *instance;
    struct guard_controls controls;
    struct planted *planted; /* receives the protected files that the command may have changed */
    bool is_shared;          /* watcher.h explains this */
};

/* Before the sandbox opens. *guard stays NULL when the plan has nothing to watch. */
bool guard_open(struct guard **guard, const struct guard_setup *setup, cordon_error **error);
/* Call guard_serve when this is readable; -1 is none. */
int guard_fd(const struct guard *guard);
/* False if the sandbox must be stopped at once. It is then left frozen, and every later call fails too. */
bool guard_serve(struct guard *guard, cordon_error **error);
/* The same at any time. It also looks at the files that can change with no event. */
bool guard_catch_up(struct guard *guard, cordon_error **error);
/* Around each command or file transfer. A failure in these makes guard_fd readable. */
void guard_begin_call(struct guard *guard);
void guard_end_call(struct guard *guard, bool may_have_left_processes);
/* Once nothing runs in the sandbox: looks a last time, deals with what it finds, and frees the guard. */
void guard_close(struct guard *guard);
