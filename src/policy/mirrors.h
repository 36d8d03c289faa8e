/* The user's mirror settings: found by cordon setup, kept in the config under "setup", and given with @packages. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"

/* From the caller's variables and files. table is policies/packages.json, and manager one of its entries. */
bool mirrors_gather(struct arena *arena, const struct caller *caller, json_object *table, json_object *manager,
                    struct mirrors *mirrors, cordon_error **error);
/* The text of the manager's system-wide settings, which need no copy, without comments and credentials. */
const char *mirrors_read_system(struct arena *arena, json_object *manager);
/* The text of the host's apt sources, without credentials. */
const char *mirrors_read_apt_sources(struct arena *arena);
void mirrors_write(const struct mirrors *mirrors, bool *failed, json_object *entry);
/* Adds the settings of every manager in the config's "setup", which may be NULL. */
bool mirrors_read(struct arena *arena, json_object *setup, struct mirrors *mirrors, cordon_error **error);
