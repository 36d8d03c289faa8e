/* Takes the mirror settings out of a package manager's config, and leaves its credentials behind. Pure functions. */
#pragma once

#include "base/json.h"

struct mirror_filter {
    struct arena *arena;
    const char *home;             /* may be NULL */
    struct strings *certificates; /* receives the CA files that the settings name */
};

/* Whether an extended regular expression matches the whole text. A NULL pattern matches nothing. */
bool mirror_matches(const char *pattern, const char *text);
/* A value with no user, password, query or conda token in its URLs. */
const char *mirror_filter_value(const struct mirror_filter *filter, const char *key, const char *value);
/* manager is an entry of policies/packages.json. NULL if the text has no setting worth keeping. */
const char *mirror_filter_file(const struct mirror_filter *filter, json_object *manager, const char *text);
/* Any text, without its comments and the credentials in its URLs. */
const char *mirror_filter_text(struct arena *arena, const char *text);
