/* What the calls on templates and those on builds share. */
#pragma once

#include "http/program/build.h"

extern const char *const build_status_names[BUILD_FAILED + 1];

/* A member that is absent adds nothing. */
bool template_read_strings(struct arena *arena, json_object *object, const char *key, struct strings *list,
                           cordon_error **error);
/* templateID, names, aliases and public. */
void template_put_names(bool *failed, json_object *to, const struct catalog_entry *entry);
bool template_has_build(const struct key *key, const char *name_or_id, const struct build *build);
