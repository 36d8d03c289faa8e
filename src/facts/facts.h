/* All that the planner knows about this machine. Plain data, so that a test can make it up. */
#pragma once

#include "base/id_map.h"
#include "facts/features.h"
#include "facts/image.h"
#include "facts/location.h"
#include "facts/toolchains.h"
#include "policy/policy.h"

#include <sys/types.h>

struct identity {
    uid_t uid; /* inside */
    gid_t gid;
    const char *user;
    const char *group;
    bool owns_workspace;
};

/* The files of /etc that cordon writes itself. */
enum etc_file {
    ETC_PASSWD,
    ETC_GROUP,
    ETC_HOSTS,
    ETC_RESOLV,
    ETC_HOSTNAME,
    ETC_PROFILE,
    ETC_FILE_COUNT,
};

/* Something that tells the host's git what to run or where to look. It need not exist. */
struct git_control {
    struct location location;
    const char *opt_in;    /* for a config that git itself writes: the path to give --write */
    const char *submodule; /* for the place of one that was never cloned: its name */
    bool is_config;
    bool is_opened;     /* by the opt-in for the main config */
    bool is_disposable; /* belongs to another worktree, which the host may remove at any time */
};

struct git_controls LIST_OF(struct git_control);

/* A file of which the command gets a copy, at this path. */
struct copied_file {
    const char *path, *content;
};

struct copies LIST_OF(struct copied_file);

/* Inside, the copies of the files that the user's git config names have this and a number as their path. */
#define GIT_COPY_PREFIX "/run/cordon/gitconfig."

struct git_facts {
    const char *folder;             /* the workspace's git folder, or NULL */
    const char *common;             /* differs from folder in a linked worktree */
    const char *unproven_folder;    /* the git folder that .git names, if nothing proves that it is the workspace's */
    struct strings alternates;      /* borrowed object stores */
    struct strings unproven_stores; /* stores that the repository names, with no proof that it borrows from them */
    struct git_controls controls;   /* gathered only when something is writable */
    struct strings tracked;         /* the hidden paths that the index lists */
    const char *settings;           /* what is carried over from the user's config, or NULL */
    struct copies copies;           /* the files that those settings name */
    struct strings variables;       /* what is carried over from settings in the caller's environment */
    const char *hooks;              /* core.hooksPath, or NULL */
    bool skips_system;              /* the caller's git does not read /etc/gitconfig */
    bool signs_commits, signs_tags; /* outside */
};

/* A character device of the host that a permission exposes. */
struct device {
    const char *target;
    const char *source; /* with links followed */
    gid_t group;        /* the command joins it to open the node; 0: none */
    cordon_permissions permission;
};

struct devices LIST_OF(struct device);

/* Where a stage keeps the command's changes. */
struct stage_facts {
    const char *source; /* the copy of the workspace, or the workspace under an overlay; NULL without a stage */
    const char *upper;  /* the overlay's upper folder; NULL for a copy */
    const char *work;   /* set if the backend needs a work folder for the overlay */
};

/* The host's files that running a WebAssembly module takes. */
struct wasm_facts {
    const char *helper;
    const char *library;
    const char *module; /* NULL if the workspace shows it */
    bool has_fuel;
};

/* A path of the workspace that --private names. */
struct private_path {
    struct location location;
    const char *source;  /* what takes its place, in the home; NULL if it can only be protected */
    struct strings kept; /* the names of the host's folders in it, which stay in sight */
};

struct private_paths LIST_OF(struct private_path);

#define PLACEHOLDER_DIGITS 32

struct facts {
    struct features features;
    struct identity identity;
    struct image_facts image;    /* facts_add_image sets it */
    struct id_map id_map;        /* with an image from the store */
    struct strings environment;  /* the caller's */
    struct strings placeholders; /* one for each secret; each ends in random digits */

    struct locations system;    /* the host's system folders; none with an image */
    const char *home_in_system; /* the home folder, when it lies in one of those */
    struct locations linked;    /* what links in /etc lead to */
    struct locations masked;    /* what only root may read in /etc, when the command could */
    struct copies copies;
    struct copies certificates;      /* of the mirrors */
    struct copies image_apt_sources; /* with a writable root from the store, after cordon setup has found apt */
    const char *host_apt_sources;    /* likewise */
    const char *known_hosts;         /* the caller's, with --ssh-agent */
    struct copied_file ssh_config;   /* the system's, if it must name that file */
    struct location etc_files[ETC_FILE_COUNT];
    struct location mount_at; /* on the host */

    struct locations aliases; /* paths with a link in them, by which the caller knows the workspace or a folder of it */

    struct locations read, write, hide, protect;
    struct strings idle_patterns; /* those with a character outside ASCII that match nothing */
    struct locations credentials; /* what --hide @secrets found */
    struct locations own;         /* cordon's config and state */
    struct locations secret_files;
    struct locations sockets; /* those of engines and agents */
    struct locations policy_files;
    struct locations audit;
    struct devices devices; /* only the permitted ones */
    struct git_facts git;
    struct locations autorun;           /* what shells, editors and agents run unasked */
    const char *cache;                  /* the folder that keeps this workspace's caches, or NULL; cache_hold sets it */
    const char *home;                   /* the folder of --home, or NULL; home_hold sets it */
    struct stage_facts stage;           /* stage_gather_facts sets it */
    struct stage_facts git_stage;       /* the same for a git folder outside the workspace */
    const struct wasm_facts *wasm;      /* NULL unless the command is a WebAssembly module */
    struct private_paths private_paths; /* private_paths_hold sets them */
    bool uses_pnpm;
    struct toolchain_facts toolchains;
};

/* The search for what only root may read takes longer than all other facts, so a pool watches /etc instead. */
struct etc_search {
    void (*before_folder)(void *context, const char *path);
    void *context;
    const struct locations *known; /* the result of an earlier search, if nothing has changed since */
};

/* Looks at the disk and the caller's environment. Runs nothing that the workspace holds or configures. */
struct facts *facts_gather(struct arena *arena, const struct policy *policy, const struct features *features,
                           const struct etc_search *optional_search, cordon_error **error);
/* Takes an image whose layers are on this machine, and reads what the planner needs of its files. */
void facts_add_image(struct arena *arena, const struct policy *policy, struct image_facts image, struct facts *facts);
/* The parts of facts_gather. */
bool facts_gather_patterns(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error);
void facts_gather_system(struct arena *arena, const struct policy *policy, struct facts *facts);
void facts_gather_root_only(struct arena *arena, const struct policy *policy, const struct etc_search *search,
                            struct facts *facts);
void facts_gather_ssh(struct arena *arena, const struct policy *policy, struct facts *facts);
void facts_gather_mirrors(struct arena *arena, const struct policy *policy, struct facts *facts);
bool facts_gather_devices(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error);
bool facts_gather_git(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error);
