/* A plan says how this machine carries out a policy. Backends follow it and decide nothing. */
#pragma once

#include "base/id_map.h"
#include "facts/facts.h"
#include "wire/messages.h"

#include <sys/types.h>

/* cordon's own folder in every sandbox. HOME is here, so that it is never a folder above the workspace. */
#define INSIDE_FOLDER "/run/cordon"
#define INSIDE_HOME INSIDE_FOLDER "/home"
#define INSIDE_RUN_HOME INSIDE_FOLDER "/run/home" /* with --home: what belongs to this run alone */
#define INSIDE_CACHE INSIDE_HOME "/.cache"
#define INSIDE_CARGO INSIDE_CACHE "/cargo"
#define INSIDE_TRUST INSIDE_FOLDER "/trust" /* scratch space that receives the next two before a command starts */
#define INSIDE_CA_BUNDLE INSIDE_TRUST "/bundle.pem"
#define INSIDE_CA INSIDE_TRUST "/ca.pem"
#define INSIDE_JAVA_TRUST INSIDE_TRUST "/bundle.jks" /* the bundle again, as Java reads it */
#define INSIDE_SSH_AGENT INSIDE_TRUST "/ssh-agent"
#define INSIDE_CPU_LIST "/sys/devices/system/cpu/online"
#define INSIDE_NAME_SERVER "127.0.0.53" /* not 127.0.0.1, whose ports are the command's own */

#define SECRETS_REASON "--hide " SECRETS_GROUP

struct guarantee {
    const char *name;
    enum level level;
    const char *mechanism;
};

struct guarantees LIST_OF(struct guarantee);

enum mount_kind {
    MOUNT_BIND,    /* the host's source, a file or a folder */
    MOUNT_SCRATCH, /* a private, executable tmpfs of size bytes (0: no cap), which the command's uid can write */
    MOUNT_EMPTY,   /* a read-only folder that holds only the mount points of later mounts */
    MOUNT_FILE,    /* a file that holds content; writable only on an image from the store */
    MOUNT_HIDDEN,  /* a file or folder that cannot be opened */
    MOUNT_LINK,    /* a symbolic link to content, as on the host; source is where it leads */
};

struct mount {
    enum mount_kind kind;
    const char *target;
    const char *source; /* with links followed */
    const char *content;
    bool is_folder;
    bool writable;
    bool is_pin;    /* a bind of a folder onto itself, whose only purpose is that the folder cannot be renamed */
    bool is_system; /* the command may read only what everyone may, whatever its uid */
    uint64_t size;
    const char *reason; /* a few words, such as "the workspace" or "--read" */
    const char *upper;  /* makes a bind an overlay on source, whose changes go to this folder of a stage */
    const char *work;   /* an engine's work folder for that overlay */
};

struct mounts LIST_OF(struct mount);

enum watch_kind {
    WATCH_ABSENT, /* a file that must not appear, such as .git/commondir */
    WATCH_MOUNT,  /* a protected or hidden path, which loses its mount if the host replaces it */
    WATCH_LINK,   /* a link on the way to a protected path, which no mount can hold in place */
};

/* A condition that mounts cannot enforce, so the guard watches it on the host. */
struct watch {
    enum watch_kind kind;
    const char *path;
    const char *root;       /* the mounted folder that path lies below; no link lies between them */
    const char *content;    /* of a link */
    const char *opt_in;     /* for a git config: what to give --write so that git can change it */
    const char *submodule;  /* for the place of one that was never cloned: its name */
    struct strings targets; /* where the sandbox needs a mount on it */
    bool hides;
    bool is_guessed;        /* @secrets found it, and nobody named it */
    bool is_git, is_config; /* the host's git obeys it; and it is in the syntax of git's config */
    bool writable;          /* the command can write in root */
};

struct watches LIST_OF(struct watch);

/* A folder that a WebAssembly module can open. */
struct preopen {
    const char *path; /* inside, or "." */
    bool writable;
};

struct preopens LIST_OF(struct preopen);

/* An image from the store as the root file system. */
struct root {
    struct strings layers; /* absolute folders, lowest first; none if the root is not such an image */
    const char *upper;     /* a folder that holds upper/ and work/; NULL unless it is writable */
    bool is_writable;
    const char *directory; /* the image's working directory, if that is to be made where it is missing; or NULL */
};

struct groups LIST_OF(gid_t);

/* The folders inside that limits.disk covers. */
struct disk_places {
    struct strings overlays; /* a file that is changed there is copied, so all of it counts */
    struct strings folders;
};

struct plan {
    const struct policy *policy;
    bool is_isolated; /* false: the command runs on the host */
    uid_t uid;        /* inside */
    gid_t gid;
    uid_t root_shown_as;  /* if not 0, uid 0 appears inside as this one, and so do its files */
    struct groups groups; /* supplementary */
    struct root root;
    struct id_map id_map; /* with layers */
    bool has_root_inside; /* uid 0 has the capabilities that installing packages takes, over the sandbox alone */
    /*
     * A mount comes after those that it lies in. They go on a read-only root, which is the image or else empty.
     * The backend adds /proc, /sys and a minimal /dev. No mount point ever has to be made inside a bind.
     */
    struct mounts mounts;
    const char *workspace;     /* inside */
    const char *directory;     /* inside */
    struct strings home_links; /* with --home: the paths in it that lead to the same path in INSIDE_RUN_HOME */
    struct strings env;
    bool inherits_environment;   /* env goes on top of the image's */
    struct strings image_wins;   /* the names in env that keep the image's value, if it has one */
    struct strings placeholders; /* one for each of the policy's secrets */
    bool has_proxy;
    bool intercepts;      /* the proxy terminates some TLS, so the command needs its CA */
    unsigned confinement; /* enum confine_flag */
    struct limits limits;
    struct limits supervised; /* the limits that no cgroup enforces */
    struct disk_places disk_places;
    struct devices devices;
    struct watches watches;
    struct strings stage_protected; /* with a stage: what plan_find_protected gives for the same run without one */
    struct preopens preopens;
    struct guarantees guarantees;
    struct strings warnings;
};

/* A pure function: the final plan, or a refusal. */
bool plan_make(struct arena *arena, const struct policy *policy, const struct facts *facts, struct plan *plan,
               cordon_error **error);
/* For one command, on a copy of a plan. Secrets in the added variables become placeholders, as in the plan's own. */
void plan_add_variables(struct arena *arena, struct plan *plan, const struct facts *facts, const struct strings *added);
/* Likewise, for one of the accounts that the sandbox has now. It needs has_root_inside. */
bool plan_change_user(struct arena *arena, struct plan *plan, const struct facts *facts,
                      const struct image_facts *accounts, const char *user, cordon_error **error);
void plan_change_timeout(struct arena *arena, struct plan *plan, int64_t timeout);
/* Likewise, once the proxy of a running sandbox has begun to intercept. */
void plan_add_trust(struct arena *arena, struct plan *plan);
/* Brings the guarantees up to date once it is known which network wall a pod allows. */
void plan_note_pod_wall(struct plan *plan, bool has_namespace);
/* Brings the guarantees up to date when a sandbox that had no allowed host gets one. --strict may refuse that. */
bool plan_open_network(struct arena *arena, struct plan *plan, cordon_error **error);
/* Adds the paths, relative to the workspace, that a plan hides, protects or keeps absent. */
void plan_find_protected(struct arena *arena, const struct plan *plan, struct strings *protected);
/* The same for a folder that the command sees at its own path. */
void plan_find_protected_in(struct arena *arena, const struct plan *plan, const char *folder,
                            struct strings *protected);
const char *level_name(enum level level);
