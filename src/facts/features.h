/* What a backend declares about itself. Nothing outside src/backend asks which backend it has. */
#pragma once

#include <stdbool.h>

enum level {
    LEVEL_UNSUPPORTED,
    LEVEL_SUPERVISED, /* watched, then stopped */
    LEVEL_MEDIATED,   /* by the proxy */
    LEVEL_ENFORCED,   /* by the kernel */
};

/* What a backend's probe found that it can do here. */
struct features {
    bool is_isolated; /* false: the command runs on the host */
    enum level memory, cpus, cpu_shares, pids;
    enum level cpu_time;
    enum level disk;
    int landlock; /* the version that the sandbox can use, or 0 */
    unsigned cpu_count;
    unsigned own_uid;           /* if not 0, the uid and gid that stand in for the caller's inside */
    bool is_remote;             /* the sandbox gets copies of the files, and its changes are downloaded */
    bool uses_kubeconfig;       /* so the command must not see it */
    bool has_own_capacity;      /* this machine's memory and CPUs are no cap on its sandboxes */
    bool cannot_store_root;     /* so there are no snapshots */
    bool caller_is_root_inside; /* a rootless engine, where uid 0 is the caller */
    bool has_stand_in_for_root; /* uid 0 inside is an unused uid on the host, so root's private files need no mask */
    bool has_user_namespace;    /* the command keeps the caller's groups, and other users' files belong to nobody */
    bool makes_links_anywhere;  /* also in the root folder and in scratch space */
    bool needs_overlay_work;    /* an overlay needs a work folder outside the stage */
    bool needs_image_store;     /* an image comes as layers from cordon's store, not from an engine */
    bool has_image_accounts;    /* it can make an image's root writable, and run commands as the image's accounts */
    bool allows_nesting;        /* a command can mount, and get a fresh /proc, in namespaces of its own */
    bool may_filter_sockets;    /* the network wall may be a filter on socket(), which leaves no UDP */
    bool lacks_ptrace;         /* cordon-init cannot check a chmod or chown of root's after a seteuid, and refuses it */
    bool is_proven_by_opening; /* the probe cannot tell whether a sandbox will open, and opening one is cheap */
};
