/* A policy is plain data: built-in, file, environment and flags, merged once. All of it lives in one arena. */
#pragma once

#include "base/caller.h"
#include "policy/rule.h"

#define DEFAULT_PROXY_PORT 18128
#define SECRET_COUNT_LIMIT 64

enum workspace_access {
    WORKSPACE_READ_ONLY,
    WORKSPACE_READ_WRITE,
};

enum workspace_view {
    WORKSPACE_WHOLE,
    WORKSPACE_LISTED_PATHS, /* only what read and write name */
    WORKSPACE_ABSENT,
};

enum backend_choice {
    BACKEND_AUTO,
    BACKEND_DOCKER,
    BACKEND_NATIVE,
    BACKEND_KUBERNETES,
};

enum pull_choice {
    PULL_MISSING,
    PULL_ALWAYS,
    PULL_NEVER,
};

/* 0 is no limit. Times are nanoseconds. */
struct limits {
    uint64_t memory;
    uint64_t millicpus;
    uint64_t cpu_shares;
    uint64_t pids;
    uint64_t tmp_size;
    uint64_t max_output;
    int64_t timeout;
    int64_t cpu_time;
    uint64_t disk; /* what the sandbox may add to its root, stage and caches */
};

enum injection {
    INJECT_NONE, /* only swap the placeholder */
    INJECT_BEARER,
    INJECT_HEADER, /* name, prefix */
    INJECT_BASIC,  /* name is the user */
    INJECT_QUERY,  /* name */
    INJECT_AWS_SIGV4,
};

/* Where a placeholder is swapped, beside the headers. */
enum swap_place {
    SWAP_QUERY = 1 << 0,
    SWAP_PATH = 1 << 1,
    SWAP_BODY = 1 << 2,
};

/* Says where a secret comes from and where it may go. The value is read only to hand it to the proxy. */
struct secret {
    const char *variable; /* holds the placeholder inside, and the value outside unless file or command is set */
    const char *file;
    struct strings command;                       /* runs on the host, and prints the value */
    int64_t refresh;                              /* how long its output is used; 0: for the sandbox's life */
    const char *key_id_variable, *token_variable; /* for INJECT_AWS_SIGV4 */
    unsigned swap;                                /* of enum swap_place */
    struct rules hosts;
    enum injection injection;
    const char *name;
    const char *prefix;
    bool allow_http;
};

struct secrets LIST_OF(struct secret);

struct pinned_name {
    const char *name;
    struct address address;
};

struct pinned_names LIST_OF(struct pinned_name);

/* The caller's own proxies. Their URLs may hold passwords. */
struct chain {
    const char *plain, *secure; /* for plain HTTP, and for all else; NULL or "" for none */
    struct strings bypass;      /* the entries of NO_PROXY */
};

struct published_port {
    uint16_t outside, inside;
};

struct published_ports LIST_OF(struct published_port);

struct network_policy {
    bool enabled;       /* false: no proxy at all */
    struct rules allow; /* with groups expanded, and the hosts of secrets added */
    struct rules deny;
    struct rules later_allow, later_deny; /* what amendments_install adds to a copy, the latest first */
    bool asks;                            /* a host that no rule names waits for the owner */
    bool allow_private;
    struct pinned_names resolve;
    struct published_ports publish;
    struct strings upstream_ca; /* paths */
    const char *upstream_proxy; /* after chain_settle: the URL without credentials, or NULL for none */
    struct chain chain;
    struct secrets secrets;
    bool ssh_agent;                  /* the proxy passes requests to list keys and to sign on to the caller's */
    uint64_t max_sent, max_received; /* bytes in a whole run; 0 is no cap */
    uint16_t proxy_port;
};

#define PATTERN_PART_LIMIT 32
#define SECRETS_GROUP "@secrets"

/* A glob given to --hide or --protect. */
struct path_pattern {
    const char *text;     /* as written */
    const char *base;     /* the normal path before the first wildcard, which is taken literally */
    struct strings parts; /* the rest, split at slashes */
    bool hides;
    bool is_exception;          /* "!GLOB" */
    bool is_secrets;            /* "@secrets", which has no base or parts */
    bool is_callers;            /* it comes from no file */
    const char *untrusted_file; /* the one that gave it, or NULL */
};

struct path_patterns LIST_OF(struct path_pattern);

struct mirror_file {
    const char *target; /* inside */
    const char *content;
    const char *source; /* known only during setup */
};

struct mirror_files LIST_OF(struct mirror_file);

#define APT_CONFIG "/run/cordon/mirrors/apt.conf"

/* The user's settings for package managers, without credentials. */
struct mirrors {
    struct strings env; /* "NAME=VALUE" */
    struct mirror_files files;
    struct strings certificates; /* paths of the CA files that they name */
    bool has_apt;                /* cordon setup has seen the host's apt work */
};

/* Only the Kubernetes backend reads these. Each may be NULL. */
struct kube_policy {
    const char *context, *namespace; /* NULL: as kubectl would choose */
    const char *pod_template;        /* a normal path */
    const char *workspace;           /* where commands could have planted a kubeconfig or a plug-in */
    struct memo *login;              /* an exec plug-in's last answer; it belongs to the configuration */
};

#define GUEST_USER "user"
#define GUEST_HOME "/home/user"

struct policy {
    struct caller caller;
    const char *name;        /* a built-in policy's, or the file's path */
    struct strings files;    /* every policy file that was read, with links followed */
    const char *audit;       /* the log's normal path, or NULL; set even when the rest cannot be resolved */
    struct strings warnings; /* about what the sources asked for in vain */
    bool is_named;           /* of a sandbox that cordon start made */
    const char *sandbox;     /* its name then, and otherwise NULL */
    bool is_long_lived;      /* its owner can add rules while it runs */
    bool enabled;
    bool full_access;       /* the first opt-in to run on the host */
    bool allow_full_access; /* the second, which no file can set */
    bool strict;
    cordon_permissions permissions; /* network.enabled, view and limits already keep within them */
    bool allow_namespaces;          /* for programs with a sandbox of their own */
    bool allow_nested;              /* and mounts in those namespaces */
    const char *defaults_file;      /* the user's config, if its defaults were applied */
    struct strings default_keys;

    enum backend_choice backend;
    const char *image;   /* NULL: the host's system folders */
    const char *runtime; /* NULL: the engine's default */
    struct kube_policy kube;
    bool writable_root;
    const char *user;            /* NAME or UID, then perhaps :GROUP or :GID; NULL: none was chosen */
    bool is_container;           /* the image's working directory and variables apply, as under `docker run` */
    const char *image_directory; /* the working directory as a path inside, relative to the image's own; or NULL */
    enum pull_choice pull;
    unsigned retries;
    int64_t reaper_interval;
    int64_t orphan_threshold;

    const char *workspace;        /* exists, with links followed */
    const char *directory;        /* the working directory, likewise */
    const char *mount_at;         /* NULL: the workspace's own path */
    struct strings named_folders; /* --workspace and -C, before links were followed */
    enum workspace_view view;
    enum workspace_access access;
    struct strings read, write, hide, protect; /* normal paths, with links not yet followed */
    struct strings untrusted_write;            /* those of write that only an untrusted file asks for */
    struct path_patterns patterns;
    struct strings private_paths; /* absolute; a folder's ends in a slash */
    bool no_cache;
    const char *home;       /* the name of a HOME that lasts, or NULL */
    bool is_served;         /* notices go to a server's client, and so tell nothing of the host's files */
    const char *guest_home; /* the folder that a server's sandbox without an image has at GUEST_HOME, or NULL */
    const char *boot_id;    /* what a server's sandbox reads in place of the kernel's, or NULL */
    const char *stage;      /* its name, or NULL */
    bool atomic;

    struct strings env;      /* "NAME=VALUE" */
    struct strings pass_env; /* names, which may end in '*' */
    bool has_packages;       /* @packages is allowed, and brings the mirrors */
    struct mirrors mirrors;
    struct limits limits;
    bool names_memory; /* the limit is not a built-in policy's */
    struct network_policy network;
};

/* Whether commands run as one of the image's accounts, root included. Otherwise they run as the caller. */
static inline bool uses_image_accounts(const struct policy *policy)
{
    return policy->writable_root || policy->user || policy->is_container;
}

#define NAMED_SANDBOX_NOTE " (on 'cordon start' or 'cordon agent': a running sandbox cannot change that)"

/* Ends a hint that names an option of the policy. */
static inline const char *where_flags_go(const struct policy *policy)
{
    return policy && policy->is_named ? NAMED_SANDBOX_NOTE : "";
}
