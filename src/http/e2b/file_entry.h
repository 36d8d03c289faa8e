/* Entries as the filesystem service shows them. These ask the sandbox, so they belong in a job. */
#pragma once

#include "backend/link_entries.h"
#include "base/json.h"

/* The sandbox's /etc/passwd and /etc/group, which are read when a name is first needed. It starts zeroed. */
struct owner_names {
    bool is_read;
    struct buffer users, groups;
};

void owner_names_free(struct owner_names *names);

#define auto_owner_names __attribute__((cleanup(owner_names_free)))

/* NULL after a failure. mode, which may be NULL, receives the entry's own. */
json_object *entry_describe(struct link *helper, struct owner_names *names, const char *path, mode_t *mode,
                            cordon_error **error);
/* Adds the names in a folder, sorted. */
bool entry_read_names(struct link *helper, const char *path, struct arena *arena, struct strings *names,
                      cordon_error **error);
/* Whether the error is about one file only, which may have gone or be closed to the user, so that a walk can go on. */
bool entry_may_be_skipped(const cordon_error *error);
