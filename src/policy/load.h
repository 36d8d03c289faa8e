/* Finding a policy by its name or path, deciding how far it is trusted, and applying it on top of what it extends. */
#pragma once

#include "policy/draft.h"

/* One of the two is set. */
struct policy_source {
    const char *built_in;
    const char *path;
};

/* A built-in name wins, so that no file can stand in for one. Relative paths start at the draft's file_start. */
bool load_identify(const struct draft *draft, const char *text, struct policy_source *source, cordon_error **error);
bool load_named(struct draft *draft, const char *text, cordon_error **error);
/* The workspace's cordon.json if it is trusted, and otherwise the built-in policy. */
bool load_default(struct draft *draft, const char *built_in, cordon_error **error);
/* Checks the form of one policy file, without those that it extends. *text is its decoded content. */
bool load_check_file(struct arena *arena, const struct caller *caller, const char *path, const char **text,
                     cordon_error **error);
