/* A policy while its sources are being merged. Only this folder uses it. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* Where the values that are being applied come from. */
enum origin {
    ORIGIN_CALLER, /* options and SANDBOX_* variables */
    ORIGIN_BUILT_IN,
    ORIGIN_FILE,           /* a file outside the workspace, or a trusted one */
    ORIGIN_UNTRUSTED_FILE, /* a file that the workspace supplies */
};

/* How much of the policy came from the user's defaults. */
struct default_counts {
    size_t read, write, secrets, publish;
    const char *mount_at;
};

struct draft {
    struct arena *arena;
    struct policy *policy;
    enum origin origin;
    bool only_checks; /* values are checked for their form; there is no real workspace */
    bool trusts_every_file;
    bool skips_defaults;
    struct default_counts from_defaults;
    const char *file;        /* the policy file being applied */
    const char *file_start;  /* where relative paths start for files that cordon reads */
    const char *mount_start; /* and for what the command is to see */

    bool lists_workspace;                                     /* some source gave filesystem.workspace */
    bool asks_for_workspace, asks_for_hosts, asks_for_memory; /* a source other than a built-in policy did */

    /* Shares become sizes once every source is merged. 0: the size was given outright. */
    uint64_t memory_percent, memory_floor, tmp_percent;
    struct secrets secret_files;                /* only variable and file are set */
    struct mirrors saved_mirrors;               /* read with the groups */
    json_object *built_in_groups, *user_groups; /* read when a group is first named */
};

void draft_free(struct draft *draft);

#define auto_draft __attribute__((cleanup(draft_free)))

/* Fails if the value comes from an untrusted file. deed completes "a policy file in the workspace may not ...". */
bool draft_require_trust(const struct draft *draft, const char *deed, cordon_error **error);
/* The normal form of a path as a person wrote it, with "~" expanded. */
const char *draft_path(const struct draft *draft, const char *start, const char *text, cordon_error **error);
/* Turns shares into sizes, on a machine with this much memory. */
void draft_settle_limits(struct draft *draft, uint64_t machine_memory);
