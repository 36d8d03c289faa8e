/* The programs on the caller's PATH that lie outside the system folders, and what they need to run. */
#pragma once

#include "facts/location.h"
#include "policy/policy.h"

#define TOOLCHAIN_REASON "a toolchain on PATH"

struct toolchain_facts {
    struct locations shown;
    struct locations credentials;
    struct locations home_files;           /* of the caller's home folder; they appear in HOME too */
    struct strings variables;              /* "NAME=VALUE" */
    struct location cargo_home, cargo_bin; /* the caller's; they have no name unless cargo may build here */
};

struct facts;

/* Needs the rest of facts: the system folders, --read, --write and cordon's own places. */
bool facts_gather_toolchains(struct arena *arena, const struct policy *policy, struct facts *facts,
                             cordon_error **error);
/* Pure. Whether a folder is or holds a home folder, or a place where many programs keep private things. */
bool folder_is_too_wide(struct arena *arena, const char *folder, const char *home);
