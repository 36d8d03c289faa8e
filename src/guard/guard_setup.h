/* What a guard is given by its sandbox. */
#pragma once

#include "backend/backend.h"
#include "storage/planted.h"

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
